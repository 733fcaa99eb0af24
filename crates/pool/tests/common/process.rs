//! For tests that need a process to themselves.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;

/// Returns the child's wait status, which is 0 if `test` returned.
pub fn in_forked_child(test: impl FnOnce()) -> i32 {
    // SAFETY: the child never returns into the test harness.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(60);
            libc::_exit(catch_unwind(AssertUnwindSafe(test)).is_err().into());
        }
        let mut status = 0;
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
        status
    }
}

/// Runs one test of this program as the only one in a process, after the shell command `setup`.
pub fn rerun_alone(test: &str, wrapper: &[&str], setup: &str) -> bool {
    if std::env::var_os("SPINPARK_TEST_ALONE").is_some() {
        return false;
    }
    let script =
        format!("{setup} && exec \"$0\" --include-ignored --test-threads 1 --exact {test}");
    let mut command = Command::new("env");
    command.arg("SPINPARK_TEST_ALONE=1").args(wrapper).args(["sh", "-c", &script]);
    let output = command.arg(std::env::current_exe().unwrap()).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
    true
}
