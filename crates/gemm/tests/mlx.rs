//! Against values that real MLX made; see `data/make_mlx.py`.

mod common;

use common::Float;
use safetensors::SafeTensors;
use spinpark_gemm::{Affine, Dense, Dtype, Gemm, Quantizer, Source, Weights, with_dtype};
use spinpark_pool::Serial;

const EXPERTS: usize = 3;
const N: usize = 5;
const K: usize = 128;

fn file() -> SafeTensors<'static> {
    SafeTensors::deserialize(include_bytes!("data/mlx.safetensors")).unwrap()
}

fn words(name: &str) -> Vec<u32> {
    file()
        .tensor(name)
        .unwrap()
        .data()
        .as_chunks()
        .0
        .iter()
        .copied()
        .map(u32::from_le_bytes)
        .collect()
}

fn floats(name: &str) -> Vec<f32> {
    words(name).into_iter().map(f32::from_bits).collect()
}

/// Each scheme's name, element type, bits and group.
fn schemes() -> Vec<(String, Dtype, u32, usize)> {
    let parse = |name: &str| {
        let [element, bits, group] = name.split('.').collect::<Vec<_>>().try_into().unwrap();
        let element = Dtype::ALL
            .into_iter()
            .find(|t| format!("{t:?}").eq_ignore_ascii_case(element))
            .unwrap();
        (name.to_owned(), element, bits.parse().unwrap(), group.parse().unwrap())
    };
    let schemes: Vec<_> =
        file().names().iter().filter_map(|name| name.strip_suffix(".codes")).map(parse).collect();
    assert_eq!(schemes.len(), 10);
    schemes
}

#[test]
fn quantizing_agrees_code_for_code() {
    for (name, element, bits, group) in schemes() {
        with_dtype!(T = element => {
            let quantizer = Quantizer::new().bits(bits).group(group).experts(EXPERTS);
            let ours = quantizer.quantize(&Serial, &T::all(&floats("w")), N, K).unwrap();
            assert_eq!(ours.codes(), words(&format!("{name}.codes")), "{name}");
            assert_eq!(ours.scales(), T::all(&floats(&format!("{name}.scales"))), "{name}");
            assert_eq!(ours.biases(), T::all(&floats(&format!("{name}.biases"))), "{name}");
        });
    }
}

fn assert_gathers_to(source: Source<'_>, name: &str) {
    let (weights, x, expected) =
        (Weights::pack(&Serial, source).unwrap(), floats("x"), floats(name));
    let mut y = vec![0.0f32; expected.len()];
    Gemm::new(&x, x.len() / K, &weights).gather(&words("ids"), 2).run(&Serial, &mut y).unwrap();
    assert!(
        y.iter().zip(&expected).all(|(ours, theirs)| (ours - theirs).abs() < 1e-4),
        "{name}: {y:?} {expected:?}"
    );
}

#[test]
fn gathered_products_agree() {
    assert_gathers_to(Dense::new(&floats("w"), N, K).experts(EXPERTS).into(), "gather_mm");
    for (name, _, bits, group) in schemes() {
        let [scales, biases] = ["scales", "biases"].map(|part| floats(&format!("{name}.{part}")));
        let codes = words(&format!("{name}.codes"));
        let source =
            Affine::mlx(&codes, &scales, &biases, N, K).bits(bits).group(group).experts(EXPERTS);
        assert_gathers_to(source.into(), &format!("{name}.gather_qmm"));
    }
}
