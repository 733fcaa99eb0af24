//! A Llama, written once over whichever layers and operations it is given.

use anyhow::{Result, ensure};
use candle_core::{Device, Tensor};
use spinpark_checkpoint::Checkpoint;

use crate::config::Config;
use crate::layers::{Layer, Loader, tensor};
use crate::operations::Operations;

struct Block {
    norms: [Tensor; 2],
    /// q, k, v and o.
    attention: [Layer; 4],
    /// gate, up and down.
    mlp: [Layer; 3],
}

pub struct Llama {
    pub config: Config,
    operations: Box<dyn Operations>,
    embedding: Layer,
    blocks: Vec<Block>,
    norm: Tensor,
    head: Layer,
    position: usize,
}

impl Llama {
    pub fn load(checkpoint: &Checkpoint, loader: &Loader<'_>) -> Result<Self> {
        let config = Config::read(checkpoint)?;
        let names = config.names();
        let norm = |name: &str| tensor(checkpoint, &format!("{name}.weight"));
        let block = |index| {
            let norm = |name| norm(&format!("{}.{index}.{name}", names.block));
            let linear = |name| loader.linear(&format!("{}.{index}.{name}", names.block));
            let ([before, after], [q, k, v, o], [gate, up, down]) =
                (names.norms, names.attention, names.mlp);
            Ok(Block {
                norms: [norm(before)?, norm(after)?],
                attention: [linear(q)?, linear(k)?, linear(v)?, linear(o)?],
                mlp: [linear(gate)?, linear(up)?, linear(down)?],
            })
        };
        let (blocks, norm) =
            ((0..config.num_hidden_layers).map(block).collect::<Result<_>>()?, norm(names.norm)?);
        let (embedding, head) = loader.tied(names.embedding)?;
        let operations = loader.operations(&config)?;
        Ok(Self { config, operations, embedding, blocks, norm, head, position: 0 })
    }

    pub fn forget(&mut self) {
        self.position = 0;
    }

    /// Feeds `tokens`, and returns the logits after each of the last `wanted`.
    pub fn forward(&mut self, tokens: &[u32], wanted: usize) -> Result<Tensor> {
        let angles = self.advance(tokens.len())?;
        let (ops, len, size) = (&mut self.operations, tokens.len(), self.config.head_size());
        let mut x = self.embedding.forward(&Tensor::new(tokens, &Device::Cpu)?)?;
        for (index, block) in self.blocks.iter().enumerate() {
            let ([q, k, v, o], normed) = (&block.attention, ops.norm(&x, &block.norms[0])?);
            let by_head = |layer: &Layer| {
                layer.forward(&normed)?.reshape((1, len, (), size))?.transpose(1, 2)
            };
            let (q, k) = (ops.rotate(&by_head(q)?, &angles)?, ops.rotate(&by_head(k)?, &angles)?);
            let mixed = ops.attend(index, [q, k, by_head(v)?])?;
            x = (o.forward(&mixed.transpose(1, 2)?.reshape((len, ()))?)? + x)?;

            let ([gate, up, down], normed) = (&block.mlp, ops.norm(&x, &block.norms[1])?);
            x = (down.forward(&ops.swiglu(&gate.forward(&normed)?, &up.forward(&normed)?)?)? + x)?;
        }
        Ok(self.head.forward(&ops.norm(&x.narrow(0, len - wanted, wanted)?, &self.norm)?)?)
    }

    pub fn next_token(&mut self, tokens: &[u32]) -> Result<u32> {
        Ok(self.forward(tokens, 1)?.squeeze(0)?.argmax(0)?.to_scalar()?)
    }

    /// Returns the cosines and sines for the next `tokens` positions.
    fn advance(&mut self, tokens: usize) -> Result<[Tensor; 2]> {
        let (new, limit) =
            (self.position..self.position + tokens, self.config.max_position_embeddings);
        ensure!(new.end <= limit, "{} tokens are over the model's limit of {limit}", new.end);
        self.position = new.end;
        self.operations.start_step(new.clone())?;
        let (pairs, theta) = (self.config.head_size() / 2, self.config.rope_theta);
        let angles = new.flat_map(|position| {
            (0..pairs).map(move |i| position as f32 * theta.powf(-(i as f32) / pairs as f32))
        });
        let angles = Tensor::from_iter(angles, &Device::Cpu)?.reshape((tokens, pairs))?;
        Ok([angles.cos()?, angles.sin()?])
    }
}
