//! ONNX Runtime, with its input and output bound beforehand.

use std::cell::RefCell;
use std::sync::OnceLock;

use anyhow::{Result, anyhow};
use ort::environment::{Environment, GlobalThreadPoolOptions};
use ort::session::{IoBinding, Session};
use ort::value::Tensor;
use spinpark_bench::Problem;

use super::{Packed, Product};
use crate::Options;

pub struct Onnx(RefCell<Session>);

impl Onnx {
    pub fn new(options: &Options, model: &[u8]) -> Result<Self> {
        Self::with_config(options, model, &[])
    }

    pub fn with_config(options: &Options, model: &[u8], config: &[(&str, &str)]) -> Result<Self> {
        let mut builder = Session::builder(environment(options)?)?;
        for (key, value) in config {
            builder = builder.with_config_entry(key, value).map_err(|error| anyhow!("{error}"))?;
        }
        Ok(Self(builder.commit_from_memory(model)?.into()))
    }
}

/// Sessions share one pool, so that one's workers do not spin while another's work.
fn environment(options: &Options) -> Result<&'static Environment> {
    static SHARED: OnceLock<Environment> = OnceLock::new();
    if let Some(environment) = SHARED.get() {
        return Ok(environment);
    }
    let builder = ort::init_from(options.native.join("libonnxruntime.so"))?.with_telemetry(false);
    let threads = GlobalThreadPoolOptions::default()
        .with_inter_threads(1)?
        .with_intra_threads(options.threads)?;
    let environment = builder.with_global_thread_pool(threads).build()?;
    Ok(SHARED.get_or_init(|| environment))
}

struct Bound<'a> {
    session: &'a RefCell<Session>,
    binding: IoBinding,
}

impl Packed for Onnx {
    fn product<'a>(&'a self, problem: &Problem, x: &[f32]) -> Result<Box<dyn Product + 'a>> {
        let (m, n, k) = (problem.m, problem.matrix.n, problem.matrix.k);
        let mut binding = self.0.borrow().create_binding()?;
        binding.bind_input("x", &Tensor::from_array(([m, k], x.to_vec()))?)?;
        binding
            .bind_output("y", Tensor::<f32>::new(&ort::memory::Allocator::default(), [m, n])?)?;
        Ok(Box::new(Bound { session: &self.0, binding }))
    }
}

impl Product for Bound<'_> {
    fn run(&mut self) {
        self.session.borrow_mut().run_binding(&self.binding).expect("the model runs");
    }

    fn output(&mut self) -> Vec<f32> {
        let mut session = self.session.borrow_mut();
        let outputs = session.run_binding(&self.binding).expect("the model runs");
        outputs["y"].try_extract_tensor::<f32>().expect("y is f32").1.to_vec()
    }
}
