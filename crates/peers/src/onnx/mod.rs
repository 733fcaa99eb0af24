//! ONNX Runtime, with its inputs and output bound beforehand.

pub mod model;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::OnceLock;

use anyhow::{Result, anyhow};
use ort::environment::{Environment, GlobalThreadPoolOptions};
use ort::memory::Allocator;
use ort::session::{IoBinding, Session};
use ort::value::Tensor;

use crate::Options;
use crate::call::Call;

pub struct Onnx(Rc<RefCell<Session>>);

impl Onnx {
    pub fn new(options: &Options, model: &[u8]) -> Result<Self> {
        Self::with_config(options, model, &[])
    }

    pub fn with_config(options: &Options, model: &[u8], config: &[(&str, &str)]) -> Result<Self> {
        let mut builder = Session::builder(environment(options)?)?;
        for (key, value) in config {
            builder = builder.with_config_entry(key, value).map_err(|error| anyhow!("{error}"))?;
        }
        Ok(Self(Rc::new(builder.commit_from_memory(model)?.into())))
    }

    /// Each input has a name, a shape and values, which move to ONNX Runtime's aligned memory.
    pub fn bind(
        &self,
        inputs: &[(&str, &[usize], &[f32])],
        y_shape: &[usize],
    ) -> Result<Box<dyn Call>> {
        let tensor = |shape: &[usize]| Tensor::<f32>::new(&Allocator::default(), shape.to_vec());
        let mut binding = self.0.borrow().create_binding()?;
        for &(name, shape, values) in inputs {
            let mut input = tensor(shape)?;
            input.extract_tensor_mut().1.copy_from_slice(values);
            binding.bind_input(name, &input)?;
        }
        binding.bind_output("y", tensor(y_shape)?)?;
        Ok(Box::new(Bound { binding, session: self.0.clone() }))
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

struct Bound {
    binding: IoBinding,
    session: Rc<RefCell<Session>>,
}

impl Call for Bound {
    fn run(&mut self) {
        self.session.borrow_mut().run_binding(&self.binding).expect("the model runs");
    }

    fn output(&mut self) -> Vec<f32> {
        let mut session = self.session.borrow_mut();
        let outputs = session.run_binding(&self.binding).expect("the model runs");
        outputs["y"].try_extract_tensor::<f32>().expect("y is f32").1.to_vec()
    }
}
