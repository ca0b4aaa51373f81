/* How a reader of shared memory goes to sleep without missing a record: ShmTransport::arm and
 * poll_everything against Outbox::announce, for one ring.
 *
 * The writer publishes a record and then reads `unpolled` with no fence between, so the record may
 * still be in its store buffer. Its other accesses are sequentially consistent, and drain that
 * buffer first. Time appears as one assumption: the settling time does not pass while a store that
 * was buffered when it began is still there.
 *
 * A lost wake-up leaves the reader asleep for good, which spin reports as an invalid end state.
 * Each of these takes one step out, and must be rejected:
 *   -DNO_SETTLING     a ring that was polled counts as told at once
 *   -DNO_SECOND_LOOK  the reader does not look at `summary` after it has armed
 *   -DLATE_SILENCE    the reader silences the doorbell after its look, and not before
 *   -DCLEAR_FIRST     a writer clears `armed` before it rings, and may be stopped in between
 *   -DNO_NUMBER       a writer clears `armed` also if that is now of a later sleep
 */
#define RECORDS 4

mtype = { told, polling, settling };

/* Shared memory, and the doorbell's socket. */
byte published = 0;
bool unpolled = true, pending = false, summary = false, armed = false;
bool bell = false;
/* For each writer, whether `armed` is still of the sleep that it saw. */
bool same_sleep[2];

/* The writer's records, of which those beyond `published` are in its store buffer. */
byte written = 0;

/* The reader's. */
mtype attention = told;
bool attended = false;
byte consumed = 0;
byte written_before_settling = 0;
#define settled (published >= written_before_settling)
#define ready (published > consumed)

active proctype store_buffer() {
end:
  do
  :: atomic { published < written -> published++ }
  od
}

inline ring_doorbell(self) {
  if
#ifdef CLEAR_FIRST
  :: atomic { armed -> armed = false };
    if
    :: bell = true
    :: self == 1 /* it is stopped here */
    fi
#else
  :: atomic { armed -> same_sleep[self] = true };
    if
    :: self == 1 /* it is stopped here */
    :: bell = true;
      if
      :: self == 1 /* or here */
#ifdef NO_NUMBER
      :: armed = false
#else
      :: atomic { armed = armed && !same_sleep[self] }
#endif
      fi
    fi
#endif
  :: else
  fi
}

/* The writer of another ring. */
active proctype other_writer() {
  ring_doorbell(1)
}

active proctype writer() {
  do
  :: written < RECORDS ->
    written++;
    if
    :: unpolled ->
      published == written;
      pending = true;
      summary = true;
      ring_doorbell(0)
    :: else
    fi
  :: else -> break
  od
}

inline stop_polling() {
  atomic {
    unpolled = true;
    written_before_settling = written;
#ifdef NO_SETTLING
    attention = told
#else
    attention = settling
#endif
  }
}

inline poll() {
  if
  :: atomic { summary -> summary = false };
    if
    :: atomic { pending -> pending = false }; attended = true
    :: else
    fi
  :: else
  fi;
  if
  :: attended && ready -> consumed++
  :: else
  fi;
  /* attend and review_attention. Whether a ring is busy or idle is left to chance. */
  if
  :: attended && attention != polling && !armed -> attention = polling; unpolled = false
  :: attended && attention == told && !ready -> attended = false
  :: attention == polling -> stop_polling()
  :: attention == settling && settled -> attention = told
  :: true
  fi
}

inline arm_and_sleep() {
#ifndef LATE_SILENCE
  bell = false;
#endif
  if
  :: attention == polling -> stop_polling()
  :: attention == settling && settled -> attention = told
  :: attention != polling
  fi;
  atomic { armed = true; same_sleep[0] = false; same_sleep[1] = false };
  if
#ifndef NO_SECOND_LOOK
  :: summary
#endif
  :: attended && ready
  :: else ->
#ifdef LATE_SILENCE
    bell = false;
#endif
    if
    :: bell
    :: attention == settling && settled -> attention = told /* the deadline that arm returned */
    fi
  fi
}

active proctype reader() {
  do
  :: consumed == RECORDS -> break
  :: consumed < RECORDS -> poll()
  :: consumed < RECORDS -> arm_and_sleep()
  od
}
