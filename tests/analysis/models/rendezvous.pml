/*
 * The rendezvous (src/bootstrap/rendezvous.c and join.c), one system call a step.
 *
 * Three ranks race for one name, at which there may be a leftover. Beside them runs one of these:
 *  - a death of any rank between any two steps, and then a new process for that rank;
 *  - the init of another job, which sweeps leftovers;
 *  - nothing, but each rank destroys its communicator and comes again.
 *
 * Checked: no seat is taken twice or in a leftover; ranks that succeed share a file with a full lobby and no
 * name; a rank times out or fails only after a death; and without a death no name is left.
 */
#define RANKS 3
#define PROCESSES 4
#define FILES 9
#define NONE 0
#define ALL ((1 << RANKS) - 1)
#define EXTRA RANKS /* the number of the fourth process */

typedef File {
    bit has_bytes;
    bit is_stale;
    bit has_failed;
    byte holder; /* of the latch: its number plus one */
    byte present; /* a mask of those who hold the presence lock */
    byte seated; /* masks of ranks */
    byte gone;
    byte greeted
};

File files[FILES];
byte name, file_count = 1;
byte opened[PROCESSES];
bit is_seated[PROCESSES], is_killed[PROCESSES];
bit has_death;
byte running;

#define FILE files[opened[self]]
#define SELF_BIT (1 << self)
#define IS_LINKED (name == opened[self])
#define HAS_COMPANY (FILE.present & ~SELF_BIT)
#define RANK_BIT (1 << rank)

inline unlatch() {
    FILE.holder = (FILE.holder == self + 1 -> 0 : FILE.holder)
}

inline latch() {
#ifdef BUG_NO_LATCH
    skip
#else
    d_step { FILE.holder == 0 || FILE.holder == self + 1 -> FILE.holder = self + 1 }
#endif
}

inline unlink() {
#ifdef BUG_UNLINK_TRUSTS_THE_NAME
    name = NONE
#else
    if
    :: IS_LINKED -> name = NONE
    :: else
    fi
#endif
}

inline unlink_if_deserted() {
    if
    :: IS_LINKED ->
        latch();
        if
        :: !HAS_COMPANY -> unlink()
        :: else
        fi
    :: else
    fi;
    unlatch()
}

/* What the kernel does at close and at death. */
inline drop_file() {
    d_step {
        unlatch();
        FILE.present = FILE.present & ~SELF_BIT;
        FILE.gone = FILE.gone | (is_seated[self] << rank);
        is_seated[self] = 0;
        opened[self] = NONE
    }
}

inline find_lobby() {
    do
    ::  d_step {
            if
            :: name == NONE -> name = file_count; file_count++
            :: else
            fi;
            opened[self] = name
        }
        latch();
        if
#ifndef BUG_NO_SECOND_LOOK_AT_THE_NAME
        :: !IS_LINKED
#endif
        :: else ->
            if
            :: !FILE.has_bytes -> FILE.has_bytes = 1; break
#ifndef BUG_LEFTOVER_IS_JOINED
            :: FILE.has_bytes && !HAS_COMPANY -> name = NONE
#endif
            :: else ->
                if
                :: FILE.has_failed || FILE.gone -> unlink()
                :: else -> break
                fi
            fi
        fi;
        drop_file()
    od
}

inline take_seat() {
    find_lobby();
    assert(!FILE.is_stale && !(FILE.seated & RANK_BIT));
#ifndef BUG_NO_PRESENCE_LOCK
    FILE.present = FILE.present | SELF_BIT;
#endif
    d_step { FILE.seated = FILE.seated | RANK_BIT; is_seated[self] = 1 }
#ifndef BUG_NAME_OUTLIVES_THE_MEETING
    if
    :: FILE.seated == ALL -> unlink()
    :: else
    fi;
#endif
    unlatch()
}

inline greet() {
    FILE.greeted = FILE.greeted | RANK_BIT;
    if
    :: FILE.greeted == ALL -> assert(!IS_LINKED && FILE.seated == ALL)
    :: FILE.greeted != ALL && (FILE.gone || FILE.has_failed || timeout) -> assert(has_death); FILE.has_failed = 1
    fi;
    FILE.present = FILE.present & ~SELF_BIT;
    unlink_if_deserted()
}

proctype member(byte self; byte rank; byte turns) {
    {
        do
        :: turns > 0 -> take_seat(); greet(); drop_file(); turns--
        :: else -> break
        od
    } unless { is_killed[self] }
    drop_file();
    running = running & ~SELF_BIT
}

proctype sweeper(byte self) {
    opened[self] = name;
    if
    :: opened[self] != NONE -> unlink_if_deserted()
    :: else
    fi;
    running = running & ~SELF_BIT
}

inline start_ranks(turns) {
    atomic { running = ALL; run member(0, 0, turns); run member(1, 1, turns); run member(2, 2, turns) }
}

init {
    byte victim;
    if
    :: skip
    :: d_step { name = 1; file_count = 2 }
    :: d_step { name = 1; file_count = 2; files[1].has_bytes = 1; files[1].is_stale = 1 }
    fi;
    if
    :: start_ranks(2)
    :: atomic { start_ranks(1); running = running | (1 << EXTRA); run sweeper(EXTRA) }
    :: atomic { start_ranks(1); select (victim : 0 .. RANKS - 1) }
        d_step { has_death = 1; is_killed[victim] = 1 }
        atomic { !(running & (1 << victim)) -> running = running | (1 << EXTRA); run member(EXTRA, victim, 1) }
    fi;
    running == 0;
    assert(name == NONE)
}
