/*
 * One direction of a ring link: src/link/{peer-writer,peer-reader,ring-link}.ts. Each statement is one sequentially
 * consistent access.
 *
 * A writer in one process publishes MESSAGES, more than the ring holds, and then says goodbye over the socket. The reader
 * may lend a block to user code for a while. Each message must be read once, in order, from a block that has not been used
 * again, and before the goodbye. No sleep has a timeout, so a lost wake-up is an invalid end state.
 *
 *   -DNO_EXCHANGE        the writer looks for a sleeper and publishes in two steps
 *   -DNO_SECOND_LOOK     a writer that finds the ring full sleeps without looking again
 *   -DNO_BELL_FOR_ROOM   the reader frees a block and tells nobody
 *   -DNO_KEEPING         the reader frees a block that is on loan
 *   -DNO_DRAIN           the goodbye is passed on before the ring has been read
 */
#define MESSAGES 6
#define BLOCKS 3
#define NONE BLOCKS

/* A block holds one message, so an offset is 0 or 1. */
#define POSITION(block, offset) (2 * (block) + (offset))
#define BLOCK(position) ((position) / 2)
#define OFFSET(position) ((position) % 2)

/* What both processes map. `tail` and `sleeping` are one word. */
byte tail, message[BLOCKS], next[BLOCKS];
bool sleeping, starved, busy[BLOCKS];

bool readersBell, writersBell, goodbye;

inline findFree() {
  block = 0;
  do
  :: block == NONE -> break
  :: else -> if :: block != BLOCK(at) && !busy[block] -> break :: else -> block++ fi
  od
}

active proctype Writer() {
  byte at, written, block;
  bool was;
  busy[0] = true;
  do
  :: written == MESSAGES -> break
  :: written < MESSAGES && OFFSET(at) == 1 ->
     findFree();
     if
     :: block != NONE -> d_step { busy[block] = true; next[BLOCK(at)] = block; at = POSITION(block, 0) }
     :: else ->
        starved = true;
#ifndef NO_SECOND_LOOK
        findFree();
#endif
        if :: block == NONE -> d_step { writersBell; writersBell = false } :: else fi
     fi
  :: written < MESSAGES && OFFSET(at) == 0 ->
     d_step { written++; message[BLOCK(at)] = written; at++ }
#ifdef NO_EXCHANGE
     was = sleeping;
     d_step { tail = at; sleeping = false }
#else
     d_step { was = sleeping; tail = at; sleeping = false }
#endif
     d_step { readersBell = readersBell || was; was = false }
  od;
  /* A link may also stay open, and then only the bell can wake the reader. */
  if :: goodbye = true :: skip fi
}

inline release(which) {
  busy[which] = false;
#ifndef NO_BELL_FOR_ROOM
  if :: starved -> starved = false; writersBell = true :: else fi
#endif
}

inline readOn() {
  if
  :: OFFSET(at) == 0 ->
     d_step { read++; assert(message[BLOCK(at)] == read); at++ }
     if :: lent == NONE -> lent = BLOCK(at); borrowed = read :: skip fi
  :: else ->
     d_step { left = BLOCK(at); at = POSITION(next[left], 0) }
#ifdef NO_KEEPING
     release(left)
#else
     if :: left != lent -> release(left) :: else fi
#endif
  fi
}

active proctype Reader() {
  byte at, read, left, borrowed, lent = NONE;
  bool awake = true;
  do
  :: read == MESSAGES -> break
  :: awake && tail != at -> readOn()
  :: awake -> d_step { if :: tail == at -> sleeping = true; awake = false :: else fi }
  :: readersBell -> readersBell = false; awake = true; sleeping = false
  :: lent != NONE ->
     assert(message[lent] == borrowed);
     if :: lent != BLOCK(at) -> release(lent) :: else fi;
     lent = NONE
  :: goodbye ->
#ifndef NO_DRAIN
     do :: tail != at -> readOn() :: else -> break od;
#endif
     assert(read == MESSAGES)
  od
}
