//! Bad input is an error that names its cause, and changes nothing.

use std::process::Command;

use spinpark_gemm::{
    Affine, Dense, Error, Gemm, Isa, Packer, Precision, Quantizer, Source, Ternary, Weights,
};
use spinpark_pool::Serial;

#[test]
fn a_bad_product_is_refused_before_y_is_touched() {
    let weights = Weights::dense(&Serial, &[1.0; 12], 3, 4).unwrap();
    let stack = Weights::pack(&Serial, Dense::new(&[1.0; 60], 3, 4).experts(5)).unwrap();
    let (plain, routed) = (Gemm::new(&[1.0; 8], 2, &weights), Gemm::new(&[1.0; 8], 2, &stack));
    for (gemm, message) in [
        (Gemm::new(&[1.0; 7], 2, &weights), "x has 7 elements, but its shape needs 8"),
        (Gemm::new(&[1.0; 9], 2, &weights), "x has 9 elements, but its shape needs 8"),
        (Gemm::new(&[1.0; 4], 1, &weights), "y has 6 elements, but its shape needs 3"),
        (Gemm::new(&[1.0; 8], usize::MAX / 2, &weights), "the size of y overflows"),
        (plain.x_stride(3), "the stride of x is 3, expected at least 4"),
        (plain.x_stride(usize::MAX), "the size of x overflows"),
        (plain.y_stride(4), "y has 6 elements, but its shape needs 7"),
        (plain.bias(&[0.0; 4]), "bias has 4 elements, but its shape needs 3"),
        (
            plain.precision(Precision::Int8),
            "precision is Int8, expected F32, as the weights are dense",
        ),
        (
            plain.precision(Precision::Bf16),
            "precision is Bf16, expected F32, as the weights are not in bf16",
        ),
        (routed, "the number of experts is 5, expected 1, or ids from `gather`"),
        (routed.gather(&[0, 5], 1), "expert id 5 at position 1, expected one below 5"),
        (
            routed.gather(&[u32::MAX, 0], 1),
            "expert id 4294967295 at position 0, expected one below 5",
        ),
        (routed.gather(&[0, 1, 2], 2), "ids has 3 elements, but its shape needs 4"),
        (routed.gather(&[0, 1], 1).bias(&[0.0; 3]), "bias has 3 elements, but its shape needs 15"),
        (
            Gemm::new::<f32>(&[], 0, &stack).gather(&[0, 1], 1),
            "ids has 2 elements, but its shape needs 0",
        ),
    ] {
        let mut y = [7.0; 6];
        assert_eq!(gemm.run(&Serial, &mut y).unwrap_err().to_string(), message);
        assert_eq!(y, [7.0; 6]);
    }
}

#[test]
fn a_bad_source_is_refused_and_leaves_the_weights_as_they_were() {
    let affine = Affine::codes(&[0, 9, 1], &[1.0], &[0.0], 1, 3);
    let cases: [(Source<'_>, _); 15] = [
        (Dense::new(&[0.0; 5], 2, 3).into(), "weights has 5 elements, but its shape needs 6"),
        (
            Dense::new(&[0.0; 6], 3, 2).transposed().stride(2).into(),
            "the stride of weights is 2, expected at least 3",
        ),
        (Dense::new(&[0.0; 6], usize::MAX, 2).into(), "the size of weights overflows"),
        (Dense::new::<f32>(&[], 0, usize::MAX).into(), "the size of weights overflows"),
        (affine.bits(7).into(), "bits is 7, expected 2, 3, 4, 5, 6 or 8"),
        (affine.group(0).into(), "group is 0, expected 32, 64 or 128"),
        (affine.bits(3).into(), "codes[1] is 9, expected a code of 3 bits"),
        (affine.experts(2).into(), "codes has 3 elements, but its shape needs 6"),
        (
            Affine::mlx(&[0; 9], &[1.0], &[0.0], 1, 65).into(),
            "scales has 1 elements, but its shape needs 2",
        ),
        (
            Affine::mlx(&[0], &[1.0], &[f32::NAN], 1, 8).into(),
            "biases[0] is NaN, expected a finite number",
        ),
        (
            Ternary::from_floats(&[0.0, f32::INFINITY], 1, 2).into(),
            "weights[1] is inf, expected a finite number",
        ),
        (
            Ternary::cortex(&[0; 3], &[1.0], 3, 5).into(),
            "bytes has 3 elements, but its shape needs 4",
        ),
        (
            Ternary::cortex(&[0; 4], &[1.0; 2], 3, 5).into(),
            "scales has 2 elements, but its shape needs 1",
        ),
        (
            Ternary::hugging_face(&[0, 0b1100], &[1.0], 4, 2).into(),
            "bytes[1] is 0b00001100, expected four codes of 0, 1 or 2",
        ),
        (Ternary::hugging_face(&[0, 0], &[0.0], 4, 2).into(), "scales[0] is 0, expected a divisor"),
    ];
    let mut weights = Weights::dense(&Serial, &[3.0], 1, 1).unwrap();
    for (source, message) in cases {
        assert_eq!(weights.refill(&Serial, source).unwrap_err().to_string(), message);
        let mut y = [0.0];
        Gemm::new(&[2.0], 1, &weights).run(&Serial, &mut y).unwrap();
        assert_eq!(y, [6.0]);
    }
}

#[test]
fn quantizing_refuses_what_it_cannot_represent() {
    let refusal =
        |rows: &[f32]| Quantizer::new().quantize(&Serial, rows, 1, 2).unwrap_err().to_string();
    assert_eq!(refusal(&[1.0]), "weights has 1 elements, but its shape needs 2");
    assert_eq!(refusal(&[1.0, f32::NAN]), "weights[1] is NaN, expected a finite number");
    assert_eq!(refusal(&[f32::MAX, f32::MIN]), "scales[0] is -inf, expected a finite number");
}

fn missing_isas() -> impl Iterator<Item = Isa> {
    [Isa::Avx2, Isa::Avx512, Isa::Neon].into_iter().filter(|isa| !isa.is_available())
}

#[test]
fn an_instruction_set_that_the_cpu_lacks_is_an_error() {
    assert!(missing_isas().count() > 0, "no CPU is both x86 and Arm");
    for isa in missing_isas() {
        let outcome = Packer::new().isa(isa).pack(&Serial, Dense::new(&[1.0], 1, 1));
        assert_eq!(outcome.unwrap_err(), Error::Unavailable(isa));
    }
}

/// The variable is read once, so each value gets a process of its own.
#[test]
fn the_environment_chooses_the_default_instruction_set() {
    if std::env::var_os("SPINPARK_TEST_CHILD").is_some() {
        let outcome = Weights::dense(&Serial, &[1.0], 1, 1);
        return println!(
            "<{}>",
            outcome.map_or_else(|error| error.to_string(), |weights| weights.isa().to_string())
        );
    }
    let (best, missing) = (Isa::available().last().unwrap(), missing_isas().next().unwrap());
    for (value, expected) in [
        (String::new(), best.to_string()),
        (" Portable\r".into(), "portable".into()),
        (missing.to_string(), format!("this CPU lacks the instruction set {missing}")),
        ("mmx".into(), "SPINPARK_ISA is \"mmx\", expected portable, avx2, avx512 or neon".into()),
    ] {
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.args(["--nocapture", "the_environment_chooses"]).env("SPINPARK_TEST_CHILD", "1");
        let output =
            String::from_utf8(child.env("SPINPARK_ISA", value).output().unwrap().stdout).unwrap();
        assert!(output.contains(&format!("<{expected}>")), "{output}");
    }
}
