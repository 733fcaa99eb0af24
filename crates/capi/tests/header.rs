//! `UPDATE_HEADER=1 cargo test --test header` writes the header anew.

use std::path::Path;

fn version_macros() -> String {
    format!(
        r#"
// This header's version. spinpark_version() gives the library's.
#define SPINPARK_VERSION "{}"
#define SPINPARK_VERSION_MAJOR {}
#define SPINPARK_VERSION_MINOR {}
#define SPINPARK_VERSION_PATCH {}"#,
        env!("CARGO_PKG_VERSION"),
        env!("CARGO_PKG_VERSION_MAJOR"),
        env!("CARGO_PKG_VERSION_MINOR"),
        env!("CARGO_PKG_VERSION_PATCH"),
    )
}

#[test]
fn the_header_is_current() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut config = cbindgen::Config::from_file(root.join("cbindgen.toml")).unwrap();
    config.after_includes = Some(version_macros());
    let mut header = Vec::new();
    cbindgen::Builder::new()
        .with_config(config)
        .with_src(root.join("src/lib.rs"))
        .generate()
        .unwrap()
        .write(&mut header);
    if std::env::var_os("UPDATE_HEADER").is_some() {
        std::fs::write(root.join("include/spinpark.h"), &header).unwrap();
    }
    let current =
        std::fs::read_to_string(root.join("include/spinpark.h")).unwrap().replace('\r', "");
    assert!(current.as_bytes() == header, "run with UPDATE_HEADER=1");
}
