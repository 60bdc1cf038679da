/*
 * One direction of a link over shared memory: src/transport/shm/{writer,reader}.ts and native/transport/shm. Each
 * statement is one sequentially consistent access.
 *
 * A writer in one process publishes MESSAGES, and now and then sends a mark, which makes the other process's engine
 * empty the ring. There, the application and the engine compete for the cursor. Each message must be read once, in order,
 * and from a block that has not been used again. No sleep has a timeout, so a lost wake-up is an invalid end state.
 * Unlike the real epoch, this one never wraps.
 *
 *   -DASSIST=0|1         whether the application reads the ring itself
 *   -DNO_EXCHANGE        the writer looks for a sleeper and publishes in two steps
 *   -DNO_HELD            the engine frees a block that the application is reading
 *   -DNO_EPOCH           a claim succeeds if the cursor has come back to the same position
 *   -DNO_WAKE_ON_MOVE    the application's reader sleeps on when the engine has moved its cursor
 *   -DNO_ROUSED          the engine answers the bell only for a ring that has something in it
 */
#define MESSAGES 4
#define MARKS 3
#define BLOCKS 2

/* A block holds one message, so an offset is 0 or 1. */
#define POSITION(block, offset) (2 * (block) + (offset))
#define BLOCK(position) ((position) / 2)
#define OFFSET(position) ((position) % 2)

/* What both processes map. `tail` and `sleeping` are one word. */
byte tail, message[BLOCKS], next[BLOCKS];
bool sleeping, busy[BLOCKS];

bool bell;
byte marks;

/* What the application and its engine share. These four are one word. */
byte cursor, epoch;
bool held, taking;

/* The completion ring: the messages that the engine has taken, and where each of its turns left the cursor. */
mtype = { Data, Moved };
chan completions = [MESSAGES + MARKS] of { mtype, byte, byte, bool };
byte read;

inline deliver(number) {
  d_step { read++; assert(number == read) }
}

active proctype Writer() {
  byte at, written, marked, block;
  bool was;
  busy[0] = true;
  do
  :: written < MESSAGES && (OFFSET(at) == 0 || !busy[1 - BLOCK(at)]) ->
     if
     :: OFFSET(at) == 1 -> d_step { block = 1 - BLOCK(at); busy[block] = true; next[BLOCK(at)] = block; at = POSITION(block, 0) }
     :: else
     fi;
     d_step { written++; message[BLOCK(at)] = written; at++ }
#ifdef NO_EXCHANGE
     was = sleeping;
     d_step { tail = at; sleeping = false }
#else
     d_step { was = sleeping; tail = at; sleeping = false }
#endif
     d_step { bell = bell || was; was = false }
  :: marked < MARKS -> d_step { marked++; marks++ }
  :: written == MESSAGES -> break
  od
}

/* PeerReader::Take */
inline take() {
  d_step { taking = true; at = cursor; holding = held; moved = false }
  seen = tail;
  do
  :: at == seen -> break
  :: at != seen && OFFSET(at) == 0 ->
#if ASSIST
     completions ! Data, message[BLOCK(at)], 0, false;
#else
     deliver(message[BLOCK(at)]);
#endif
     d_step { at++; moved = true }
  :: at != seen && OFFSET(at) == 1 ->
     following = next[BLOCK(at)];
#ifndef NO_HELD
     if :: holding -> holding = false :: else -> busy[BLOCK(at)] = false fi;
#else
     busy[BLOCK(at)] = false;
#endif
     d_step { at = POSITION(following, 0); following = 0 }
  od;
#ifdef NO_EPOCH
  atomic { cursor = at; held = holding; taking = false }
#else
  atomic { cursor = at; held = holding; taking = false; epoch = epoch + moved }
#endif
  if :: ASSIST && moved -> completions ! Moved, cursor, epoch, held :: else fi;
  d_step { at = 0; seen = 0; holding = false; moved = false }
}

active proctype Engine() {
  byte at, seen, following;
  bool holding, moved, awake = !ASSIST;
end_asleep:
  do
  :: marks > 0 -> marks--; take()
  :: !ASSIST && bell ->
     bell = false;
#ifdef NO_ROUSED
     awake = awake || tail != cursor
#else
     awake = awake || tail != cursor || !sleeping
#endif
  :: awake && tail != cursor -> take()
  :: awake -> d_step { if :: tail == cursor -> sleeping = true; awake = false :: else fi }
  od
}

active proctype Application() {
  byte mine, myEpoch, seen, to, value, newEpoch;
  bool myHeld, newHeld, claimed, awake = true;
  mtype kind;
  do
  :: read == MESSAGES -> break
  :: nempty(completions) ->
     completions ? kind, value, newEpoch, newHeld;
     if
     :: kind == Data -> deliver(value)
     :: kind == Moved ->
        if :: myHeld && !newHeld -> busy[BLOCK(mine)] = false :: else fi;
        d_step { mine = value; myEpoch = newEpoch; myHeld = newHeld }
#ifndef NO_WAKE_ON_MOVE
        if :: !awake -> awake = true; sleeping = false :: else fi
#endif
     fi;
     d_step { kind = 0; value = 0; newEpoch = 0; newHeld = false }
  :: ASSIST && awake && tail != mine ->
     seen = tail;
     to = (BLOCK(seen) == BLOCK(mine) -> seen : POSITION(next[BLOCK(mine)], 0));
     d_step {
       claimed = seen != mine && cursor == mine && epoch == myEpoch && held == myHeld && !taking;
       if :: claimed -> cursor = to; held = true :: else fi
     }
     if
     :: claimed ->
        if :: OFFSET(mine) == 0 -> deliver(message[BLOCK(mine)]) :: else fi;
        if :: BLOCK(to) != BLOCK(mine) -> busy[BLOCK(mine)] = false :: else fi;
        d_step { mine = to; myHeld = true }
     :: else
     fi;
     d_step { seen = 0; to = 0; claimed = false }
  :: ASSIST && awake -> d_step { if :: tail == mine -> sleeping = true; awake = false :: else fi }
  :: ASSIST && bell ->
     bell = false;
     if :: !awake && (tail != mine || !sleeping) -> awake = true; sleeping = false :: else fi
  od
}
