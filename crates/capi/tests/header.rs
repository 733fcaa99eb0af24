//! `UPDATE_HEADER=1 cargo test --test header` writes the header anew.

use std::path::Path;

#[test]
fn the_header_and_the_pkg_config_file_are_current() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(root.join("cbindgen.toml")).unwrap();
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
    let read = |name| std::fs::read_to_string(root.join(name)).unwrap().replace('\r', "");
    assert!(read("include/spinpark.h").as_bytes() == header, "run with UPDATE_HEADER=1");
    assert!(read("spinpark.pc").contains(concat!("Version: ", env!("CARGO_PKG_VERSION"), "\n")));
}
