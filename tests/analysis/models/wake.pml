/*
 * Sleeping and waking (src/base/wait.c), with the release of waits after a failure (src/host/collective/setup.c).
 *
 * One writer counts to STEPS, and may die between any two instructions. Sleepers wait for each count. Sleeps
 * never time out here, so a lost wake-up is a deadlock. A store waits in a buffer until its thread's next fence,
 * or for as long as it likes, as on x86.
 */
#define STEPS 2
#define SLEEPERS 2

byte counter, rings;
bit has_sleepers, is_dead, failure;
bit is_asleep[SLEEPERS];

byte buffered_counter;
bit buffered_flag[SLEEPERS];

inline wake_all() {
    d_step { is_asleep[0] = 0; is_asleep[1] = 0 }
}

inline ring() {
#ifdef BUG_FLAG_CLEARED_AFTER_WAKING
    rings++;
    wake_all();
    has_sleepers = 0
#else
    has_sleepers = 0;
    rings++;
    wake_all()
#endif
}

active proctype store_buffers() {
end:
    do
    :: d_step { buffered_counter -> counter = buffered_counter; buffered_counter = 0 }
    :: d_step { buffered_flag[0] -> has_sleepers = 1; buffered_flag[0] = 0 }
    :: d_step { buffered_flag[1] -> has_sleepers = 1; buffered_flag[1] = 0 }
    od
}

proctype writer() {
    byte step;
    {
        for (step : 1 .. STEPS) {
            buffered_counter = step;
#ifndef BUG_WRITER_HAS_NO_FENCE
            !buffered_counter;
#endif
            if
            :: has_sleepers -> ring()
            :: else
            fi
        }
    } unless { is_dead }
}

proctype sleeper(byte self) {
    byte target = 1, seen;
    do
    :: target > STEPS || failure -> break
    :: target <= STEPS && !failure && counter >= target -> target++
    :: target <= STEPS && !failure && counter < target ->
#ifndef BUG_RINGS_READ_AFTER_POLLING
        seen = rings;
#endif
        buffered_flag[self] = 1;
#ifndef BUG_SLEEPER_HAS_NO_FENCE
        !buffered_flag[self];
#endif
        if
        :: counter < target ->
            if
            :: !failure ->
#ifdef BUG_RINGS_READ_AFTER_POLLING
                seen = rings;
#endif
                is_asleep[self] = rings == seen;
                !is_asleep[self]
            :: else
            fi
        :: else
        fi;
        seen = 0
    od
}

/* Kills the writer or not. Then it acts as a survivor's monitor. */
active proctype fault_injector() {
    atomic { run writer(); run sleeper(0); run sleeper(1) }
    if
    :: skip
    :: is_dead = 1;
        failure = 1;
#ifdef BUG_RELEASE_TRUSTS_THE_FLAG
        if
        :: has_sleepers -> ring()
        :: else
        fi
#else
        ring()
#endif
    fi
}
