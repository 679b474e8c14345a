/*
 * The rendezvous (src/bootstrap/rendezvous.c and join.c), one system call a step.
 *
 * Three ranks race for one name, at which there may be a stale file. Beside them runs one of these:
 *  - a death of any rank between any two steps, and then a new process for that rank;
 *  - the init of another job, which removes stale files;
 *  - nothing, but each rank destroys its communicator and comes again.
 *
 * Checked: no rank registers twice or in a stale file; ranks that succeed share a file with all ranks and no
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
    byte holder; /* of the exclusive lock: its number plus one */
    byte present; /* a mask of those who hold the presence lock */
    byte registered; /* masks of ranks */
    byte gone;
    byte handshaken
};

File files[FILES];
byte name, file_count = 1;
byte opened[PROCESSES];
bit is_registered[PROCESSES], is_killed[PROCESSES];
bit has_death;
byte running;

#define FILE files[opened[self]]
#define SELF_BIT (1 << self)
#define IS_LINKED (name == opened[self])
#define HAS_WAITING_RANKS (FILE.present & ~SELF_BIT)
#define RANK_BIT (1 << rank)

inline unlock() {
    FILE.holder = (FILE.holder == self + 1 -> 0 : FILE.holder)
}

inline lock() {
#ifdef BUG_NO_LOCK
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

inline unlink_if_unused() {
    if
    :: IS_LINKED ->
        lock();
        if
        :: !HAS_WAITING_RANKS -> unlink()
        :: else
        fi
    :: else
    fi;
    unlock()
}

/* What the kernel does at close and at death. */
inline drop_file() {
    d_step {
        unlock();
        FILE.present = FILE.present & ~SELF_BIT;
        FILE.gone = FILE.gone | (is_registered[self] << rank);
        is_registered[self] = 0;
        opened[self] = NONE
    }
}

inline open_control_block() {
    do
    ::  d_step {
            if
            :: name == NONE -> name = file_count; file_count++
            :: else
            fi;
            opened[self] = name
        }
        lock();
        if
#ifndef BUG_NAME_IS_NOT_CHECKED_AGAIN
        :: !IS_LINKED
#endif
        :: else ->
            if
            :: !FILE.has_bytes -> FILE.has_bytes = 1; break
#ifndef BUG_LEFTOVER_IS_JOINED
            :: FILE.has_bytes && !HAS_WAITING_RANKS -> name = NONE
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

inline register_rank() {
    open_control_block();
    assert(!FILE.is_stale && !(FILE.registered & RANK_BIT));
#ifndef BUG_NO_PRESENCE_LOCK
    FILE.present = FILE.present | SELF_BIT;
#endif
    d_step { FILE.registered = FILE.registered | RANK_BIT; is_registered[self] = 1 }
#ifndef BUG_NAME_OUTLIVES_THE_RENDEZVOUS
    if
    :: FILE.registered == ALL -> unlink()
    :: else
    fi;
#endif
    unlock()
}

inline handshake() {
    FILE.handshaken = FILE.handshaken | RANK_BIT;
    if
    :: FILE.handshaken == ALL -> assert(!IS_LINKED && FILE.registered == ALL)
    :: FILE.handshaken != ALL && (FILE.gone || FILE.has_failed || timeout) -> assert(has_death); FILE.has_failed = 1
    fi;
    FILE.present = FILE.present & ~SELF_BIT;
    unlink_if_unused()
}

proctype member(byte self; byte rank; byte turns) {
    {
        do
        :: turns > 0 -> register_rank(); handshake(); drop_file(); turns--
        :: else -> break
        od
    } unless { is_killed[self] }
    drop_file();
    running = running & ~SELF_BIT
}

proctype stale_file_remover(byte self) {
    opened[self] = name;
    if
    :: opened[self] != NONE -> unlink_if_unused()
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
    :: atomic { start_ranks(1); running = running | (1 << EXTRA); run stale_file_remover(EXTRA) }
    :: atomic { start_ranks(1); select (victim : 0 .. RANKS - 1) }
        d_step { has_death = 1; is_killed[victim] = 1 }
        atomic { !(running & (1 << victim)) -> running = running | (1 << EXTRA); run member(EXTRA, victim, 1) }
    fi;
    running == 0;
    assert(name == NONE)
}
