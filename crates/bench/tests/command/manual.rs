//! The examples that open the manual's pages on the command.

use crate::Folder;

/// Runs the `spinpark` lines of the page's first shell block, and returns what they print.
fn run_first_example(page: &str) -> String {
    let block = page.lines().skip_while(|&line| line != "```sh").take_while(|&line| line != "```");
    let folder = Folder::new();
    let commands = block.filter_map(|line| line.strip_prefix("spinpark "));
    commands.map(|arguments| folder.run(&arguments.replace('\'', ""))).collect()
}

#[test]
fn the_page_on_the_command_verifies_a_product() {
    let out = run_first_example(include_str!("../../../../docs/command.md"));
    assert!(out.contains("PASSED"), "{out}");
}

#[test]
fn the_page_on_batch_files_verifies_a_sample() {
    let out = run_first_example(include_str!("../../../../docs/benchdnn.md"));
    assert!(out.contains("tests:20 passed:20 "), "{out}");
}
