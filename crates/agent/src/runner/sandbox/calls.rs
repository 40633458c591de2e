//! Seccomp's part of the sandbox: the system calls that a stranger's job is denied.

use std::collections::BTreeMap;

use seccompiler::SeccompCmpOp::{self, Eq, MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter,
    SeccompRule, TargetArch,
};

use crate::runner::Confinement;

/// The bit by which x86-64 selects its second table of system calls.
const X32: i64 = 0x4000_0000;

/// These reach past any namespace: a ring opens sockets unseen, and the keyring holds the owner's
/// Kerberos tickets.
const ALWAYS: [i64; 4] = [
    libc::SYS_io_uring_setup,
    libc::SYS_keyctl,
    libc::SYS_add_key,
    libc::SYS_request_key,
];

/// Landlock does not cover a file's mode, owner, times and attributes, so they are changed for no
/// file.
const OF_METADATA: [i64; 15] = [
    libc::SYS_fchmod,
    libc::SYS_fchmodat,
    libc::SYS_fchown,
    libc::SYS_fchownat,
    libc::SYS_utimensat,
    libc::SYS_setxattr,
    libc::SYS_lsetxattr,
    libc::SYS_fsetxattr,
    libc::SYS_removexattr,
    libc::SYS_lremovexattr,
    libc::SYS_fremovexattr,
    FCHMODAT2,
    SETXATTRAT,
    REMOVEXATTRAT,
    FILE_SETATTR,
];
#[cfg(target_arch = "x86_64")]
const OLDER_OF_METADATA: [i64; 6] = [
    libc::SYS_chmod,
    libc::SYS_chown,
    libc::SYS_lchown,
    libc::SYS_utime,
    libc::SYS_utimes,
    libc::SYS_futimesat,
];
#[cfg(not(target_arch = "x86_64"))]
const OLDER_OF_METADATA: [i64; 0] = [];
/// Calls that are newer than the `libc` crate. Their numbers are the same on every architecture.
const FCHMODAT2: i64 = 452;
const SETXATTRAT: i64 = 463;
const REMOVEXATTRAT: i64 = 466;
const FILE_SETATTR: i64 = 469;
/// The requests of `ioctl` that change a file: `FS_IOC_SETFLAGS`, `FS_IOC_FSSETXATTR`,
/// `FS_IOC_SETVERSION` and `FS_IOC_ENABLE_VERITY`.
const FILE_IOCTLS: [i32; 4] = [0x4008_6602, 0x401c_5820, 0x4008_7602, 0x4080_6685];

/// Without a namespace for them, these reach the shared memory and queues of the owner's programs.
const OF_IPC: [i64; 13] = [
    libc::SYS_shmget,
    libc::SYS_shmat,
    libc::SYS_shmctl,
    libc::SYS_semget,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_semctl,
    libc::SYS_msgget,
    libc::SYS_msgsnd,
    libc::SYS_msgrcv,
    libc::SYS_msgctl,
    libc::SYS_mq_open,
    libc::SYS_mq_unlink,
];

/// These slow or kill the process that their first argument names, unless that is 0 for the caller.
const OF_PROCESSES: [i64; 5] = [
    libc::SYS_prlimit64,
    libc::SYS_sched_setaffinity,
    libc::SYS_sched_setattr,
    libc::SYS_sched_setparam,
    libc::SYS_sched_setscheduler,
];
/// `IOPRIO_WHO_PROCESS` and `PRIO_PROCESS`, by which these calls name one process.
const OF_PRIORITIES: [(i64, i32); 2] = [(libc::SYS_ioprio_set, 1), (libc::SYS_setpriority, 0)];

/// The calls to deny, each with the cases in which it is denied. With none, it always is.
type Denials = BTreeMap<i64, Vec<SeccompRule>>;

/// Fails unless calls can be denied on this architecture.
pub fn check() -> Result<(), BackendError> {
    TargetArch::try_from(std::env::consts::ARCH).map(drop)
}

/// Denies this process and all that it starts the calls that a confinement leaves open.
pub fn apply(
    confinement: Confinement,
    has_network: bool,
    has_unix_sockets: bool,
) -> anyhow::Result<()> {
    let mut denied = Denials::from(ALWAYS.map(|call| (call, Vec::new())));
    let has_ip = has_network || confinement == Confinement::Namespaces;
    deny_sockets(&mut denied, has_ip, has_unix_sockets)?;
    if confinement == Confinement::Landlock {
        deny_what_is_shared(&mut denied)?;
    }
    if cfg!(target_arch = "x86_64") {
        denied.extend(
            denied
                .clone()
                .into_keys()
                .map(|call| (call | X32, Vec::new())),
        );
    }

    let (refuse, arch) = (
        SeccompAction::Errno(libc::EACCES as u32),
        std::env::consts::ARCH,
    );
    let filter = SeccompFilter::new(denied, SeccompAction::Allow, refuse, arch.try_into()?)?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}

fn deny_sockets(
    denied: &mut Denials,
    has_ip: bool,
    has_unix_sockets: bool,
) -> Result<(), BackendError> {
    let families = [
        (libc::AF_INET, has_ip),
        (libc::AF_INET6, has_ip),
        (libc::AF_NETLINK, has_ip),
        (libc::AF_UNIX, has_unix_sockets),
    ];
    let open = families.into_iter().filter(|(_, is_open)| *is_open);
    let is_none_of_them =
        Result::<Vec<_>, _>::from_iter(open.map(|(family, _)| condition(0, Ne, family)))?;
    let cases = (!is_none_of_them.is_empty()).then(|| SeccompRule::new(is_none_of_them));
    denied.insert(libc::SYS_socket, Vec::from_iter(cases.transpose()?));

    // A datagram pair can send to any socket by its path.
    if !has_unix_sockets {
        let kinds = [libc::SOCK_DGRAM, libc::SOCK_RAW].map(|kind| when(1, MaskedEq(0xf), kind));
        denied.insert(libc::SYS_socketpair, Result::from_iter(kinds)?);
    }
    Ok(())
}

/// Denies what reaches the owner's files and processes where a job has no namespaces.
fn deny_what_is_shared(denied: &mut Denials) -> Result<(), BackendError> {
    let whole = OF_METADATA
        .into_iter()
        .chain(OLDER_OF_METADATA)
        .chain(OF_IPC);
    denied.extend(whole.map(|call| (call, Vec::new())));
    denied.insert(
        libc::SYS_ioctl,
        Result::from_iter(FILE_IOCTLS.map(|request| when(1, Eq, request)))?,
    );
    for call in OF_PROCESSES {
        denied.insert(call, vec![when(0, Ne, 0)?]);
    }
    for (call, one_process) in OF_PRIORITIES {
        denied.insert(call, vec![when(0, Ne, one_process)?, when(1, Ne, 0)?]);
    }
    Ok(())
}

fn when(argument: u8, test: SeccompCmpOp, value: i32) -> Result<SeccompRule, BackendError> {
    SeccompRule::new(vec![condition(argument, test, value)?])
}

fn condition(
    argument: u8,
    test: SeccompCmpOp,
    value: i32,
) -> Result<SeccompCondition, BackendError> {
    SeccompCondition::new(
        argument,
        SeccompCmpArgLen::Dword,
        test,
        value.unsigned_abs().into(),
    )
}
