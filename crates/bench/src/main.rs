//! The `spinpark` command.

fn main() -> std::process::ExitCode {
    spinpark_bench::cli::main()
}
