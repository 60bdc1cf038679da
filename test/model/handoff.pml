/*
 * The rings, the sleep/wake handshake and the lending of the engine: src/engine/sleep.ts, src/engine/handoff.ts,
 * workers/progress.ts and Engine::Step. Each statement is one sequentially consistent access.
 *
 * The application sends MESSAGES, and waits for the peer's answer to each. No sleep here has a timeout, except in the
 * Parked and Watching states, which are meant to end by themselves. Even those may not count on it once the application
 * has returned the lease, since it is then waiting. So a lost wake-up is an invalid end state.
 *
 *   -DASSIST=0|1            whether the application may step
 *   -DNO_PROGRESS_LOOK      without the progress thread's second look
 *   -DNO_APPLICATION_LOOK   without the application's
 *   -DNO_WAKE_AFTER_STEP    an assisting step that leaves work behind wakes nobody
 *   -DNO_PARK_LOOK          the progress thread parks without a second look at the lease
 *   -DNO_WAKE_WATCHING      returning the lease wakes a parked thread, but not one that is watching
 *   -DNO_SWAP               the engine is taken by a look and a store, not by one compare-and-swap
 */
#define MESSAGES 2
#define SLOTS 1

mtype = { Running, Watching, Parked, Polling, Awake, InLoop, Blocked, None, Renewed, Returned };

/* Counters wrap, as the real ones do. */
#define WRAP 4
#define USED(ring) ((ring.tail + WRAP - ring.head) % WRAP)
typedef Ring { byte head = WRAP - 1; byte tail = WRAP - 1; byte slot[SLOTS] };
Ring submissions, completions;

/* The control words. */
mtype progressState = Running;
mtype applicationState = Awake;
mtype lease = None;
bool owner;
bool needsPolling, needsRoom;

bool progressBell, applicationBell;

/* The engine's own state: messages taken from the ring, sent, taken from the transport, and put into the ring. */
byte taken, sent, received, posted, owners;
/* The transport. Its descriptor reports an arrival only while it is armed. */
byte arrived;
bool armed, descriptor;

inline wakeProgress(condition) {
  if
  :: condition ->
     atomic { was = progressState; progressState = Running }
     if :: was == Polling -> progressBell = true :: else fi;
     was = 0
  :: else
  fi
}

/* Sets `busy` if another thread has the engine, and else `worked`, `published` and `unfinished`. */
inline step(arm) {
#ifdef NO_SWAP
  busy = owner;
  if :: !busy -> owner = true :: else fi;
#else
  atomic { busy = owner; owner = true }
#endif
  d_step { worked = false; published = false; unfinished = false }
  if
  :: busy
  :: else ->
     d_step { owners++; assert(owners == 1) }
     if
     :: USED(submissions) > 0 ->
        d_step { assert(submissions.slot[submissions.head % SLOTS] == taken + 1); taken++; worked = true }
        submissions.head = (submissions.head + 1) % WRAP
     :: else
     fi;
     /* A step sends one turn's worth, and may leave the rest. */
     atomic {
       if
       :: sent < taken -> sent++; worked = true; armed = false
       :: sent < taken && worked
       :: sent == taken
       fi
     }
     d_step {
       if :: descriptor -> descriptor = false; armed = false :: else fi;
       if :: !armed && received < arrived -> received = arrived; worked = true :: else fi;
       if :: arm && !worked -> armed = true :: else fi
     }
     if
     :: posted < received && USED(completions) < SLOTS ->
        d_step { posted++; completions.slot[completions.tail % SLOTS] = posted; worked = true; published = true }
     :: else
     fi;
     d_step { needsPolling = !armed || sent < taken; needsRoom = posted < received; unfinished = needsPolling || needsRoom }
     if :: published -> completions.tail = (completions.tail + 1) % WRAP :: else fi;
     d_step { owners--; owner = false }
  fi
}

inline assist(arm) {
  lease = Renewed;
  step(arm);
#ifndef NO_WAKE_AFTER_STEP
  if :: busy || unfinished -> wakeProgress(progressState == Polling) :: else fi
#endif
}

inline returnLease() {
  lease = Returned;
#ifdef NO_WAKE_WATCHING
  wakeProgress(progressState == Parked || progressState == Polling)
#else
  wakeProgress(progressState != Running)
#endif
}

active proctype Peer() {
  do
  :: atomic { arrived < sent -> arrived++; descriptor = descriptor || armed }
  :: arrived == MESSAGES -> break
  od
}

active proctype Progress() {
  bool busy, worked, published, unfinished, arm;
  mtype was;
  do
  :: atomic { was = lease; lease = None }
     if
     :: was == Renewed ->
        /* It watches for a while after it has been woken, and parks otherwise. */
        if :: was = Watching :: was = Parked fi;
        progressState = was;
        if
#ifndef NO_PARK_LOOK
        :: lease == Returned
        :: else ->
#else
        :: true ->
#endif
           /* Woken, or timed out. */
           progressState != was || lease != Returned
        fi;
        d_step { progressState = Running; was = 0 }
     :: else ->
        was = 0;
        step(arm);
        if
        :: published && applicationState != Awake ->
           atomic { was = applicationState; applicationState = Awake }
           if :: was == InLoop -> applicationBell = true :: else fi;
           was = 0
        :: else
        fi;
        if
        :: worked -> arm = false
        :: busy
        :: !worked && !busy && !arm -> arm = true
        :: !worked && !busy && arm ->
           progressState = Polling;
#ifndef NO_PROGRESS_LOOK
           d_step { worked = needsPolling; unfinished = needsRoom }
           worked = worked || USED(submissions) > 0;
           worked = worked || (unfinished && USED(completions) == 0);
#endif
           if
           :: worked
           :: else ->
end_asleep:   progressBell || descriptor;
              d_step { progressBell = false; arm = false }
           fi;
           progressState = Running
        fi
     fi
  od
}

active proctype Application() {
  bool busy, worked, published, unfinished;
  mtype was, how;
  byte written, read;
  do
  :: written < MESSAGES && USED(submissions) < SLOTS ->
     d_step { written++; submissions.slot[submissions.tail % SLOTS] = written }
     submissions.tail = (submissions.tail + 1) % WRAP;
     if
     :: ASSIST -> assist(false)
     :: ASSIST -> wakeProgress(progressState == Parked || progressState == Polling)
     :: wakeProgress(progressState == Polling)
     fi;
     /* It may now compute for as long as it likes. The message must leave without it. */
     if :: skip -> sent == written :: skip fi
  :: USED(completions) > 0 ->
     d_step { read++; assert(completions.slot[completions.head % SLOTS] == read) }
     completions.head = (completions.head + 1) % WRAP;
     if :: needsRoom -> wakeProgress(progressState == Polling) :: else fi
  :: ASSIST && read < written -> assist(false)
  :: read < written ->
     if :: how = InLoop :: how = Blocked fi;
     if
     :: ASSIST && how == InLoop ->
        assist(true);
        if :: busy -> returnLease() :: else fi
     :: ASSIST && how == Blocked -> returnLease()
     :: else
     fi;
     applicationState = how;
#ifdef NO_APPLICATION_LOOK
     worked = false;
#else
     worked = USED(completions) > 0;
#endif
     if
     :: worked
     :: else -> (how == InLoop && applicationBell) || (how == Blocked && applicationState != Blocked)
     fi;
     d_step { applicationBell = false; applicationState = Awake; how = 0 }
  :: read == MESSAGES -> break
  od
}
