use std::sync::Arc;

use candle_core::{DType, Device, Result, Tensor};
use candle_nn::ops::softmax_last_dim;
use spinpark_candle::{Attention, CandleThreads, KvCache};
use spinpark_pool::Serial;

use crate::{TYPES, assert_close, assert_copies_nothing, assert_refused, floats, random, strided};

const QUERIES: usize = 5;
const KEYS: usize = 140;

fn q_k_v() -> Result<[Tensor; 3]> {
    Ok([
        random(1, &[2, 4, QUERIES, 16])?,
        random(2, &[2, 2, KEYS, 16])?,
        random(3, &[2, 2, KEYS, 6])?,
    ])
}

fn attention() -> Attention {
    Attention::new(Arc::new(CandleThreads::default()))
}

/// By candle's operations. `adjust` takes the products of queries and keys to the scores.
fn expected(adjust: impl Fn(Tensor) -> Result<Tensor>) -> Result<Tensor> {
    let ([q, k, v], shared) = (q_k_v()?, Tensor::new(&[0u32, 0, 1, 1], &Device::Cpu)?);
    let scores = adjust(q.matmul(&k.index_select(&shared, 1)?.t()?)?)?.contiguous()?;
    softmax_last_dim(&scores)?
        .narrow(3, 0, KEYS)?
        .contiguous()?
        .matmul(&v.index_select(&shared, 1)?)
}

/// Shows each query its own token and those before, `window` in all.
fn causal_mask(window: usize) -> Result<Tensor> {
    let entries = (KEYS - QUERIES..KEYS).flat_map(|query| {
        (0..KEYS).map(
            move |key| if key <= query && query - key < window { 0.0 } else { f32::NEG_INFINITY },
        )
    });
    Tensor::from_iter(entries, &Device::Cpu)?.reshape((QUERIES, KEYS))
}

#[test]
fn any_type_and_layout_matches_candle() -> Result<()> {
    let ([q, k, v], expected) = (q_k_v()?, expected(|products| products / 4.0)?);
    for (index, ty) in TYPES.into_iter().enumerate() {
        for axis in 0..4 {
            let stored = |tensor: &Tensor, turn: usize| {
                strided(&tensor.to_dtype(TYPES[(index + turn) % 3].0)?, 2, axis)
            };
            let y = attention().forward(&stored(&q, 0)?, &stored(&k, 1)?, &stored(&v, 2)?, None)?;
            assert_close(&y, &expected, ty);
            assert!(y.transpose(1, 2)?.is_contiguous());
        }
    }
    Ok(())
}

#[test]
fn the_options_match_candle() -> Result<()> {
    let ([q, k, v], sinks) = (q_k_v()?, random(4, &[4])?);
    let all = attention().scale(0.5).causal(true).window(20).soft_cap(3.0).sinks(sinks.clone());
    let expected = expected(|products| {
        let scores = ((products * (0.5 / 3.0))?.tanh()? * 3.0)?.broadcast_add(&causal_mask(20)?)?;
        Tensor::cat(&[scores, sinks.reshape((4, 1, 1))?.broadcast_as((2, 4, QUERIES, 1))?], 3)
    })?;
    assert_close(&all.forward(&q, &k, &v, None)?, &expected, TYPES[0]);
    Ok(())
}

#[test]
fn masks_broadcast_as_in_candle() -> Result<()> {
    let [q, k, v] = q_k_v()?;
    for mask in [
        causal_mask(KEYS)?,
        random(4, &[KEYS])?,
        random(9, &[QUERIES, 1])?,
        random(5, &[2, 1, 1, KEYS])?,
        random(6, &[2, 1, QUERIES, KEYS])?,
        random(7, &[9, 200])?.narrow(0, 1, QUERIES)?.narrow(1, 3, KEYS)?,
        random(8, &[KEYS, QUERIES])?.t()?,
    ] {
        let expected = expected(|products| (products / 4.0)?.broadcast_add(&mask))?;
        assert_close(&attention().forward(&q, &k, &v, Some(&mask))?, &expected, TYPES[0]);
        let first =
            mask.broadcast_as((2, 1, QUERIES, KEYS))?.narrow(2, 0, 1)?.to_dtype(DType::F16)?;
        let alone = attention().forward(&q.narrow(2, 0, 1)?, &k, &v, Some(&first))?;
        assert_close(&alone, &expected.narrow(2, 0, 1)?, TYPES[0]);
    }
    Ok(())
}

#[test]
fn a_cache_gives_the_prompts_bits_token_by_token() -> Result<()> {
    let ([q, k, v], attention) = (q_k_v()?, attention().causal(true));
    let whole = attention.forward(&q, &k, &v, None)?;
    let expected = expected(|products| (products / 4.0)?.broadcast_add(&causal_mask(KEYS)?))?;
    assert_close(&whole, &expected, TYPES[0]);
    for (dtype, _) in TYPES {
        let mut cache = KvCache::new(dtype)?;
        cache.append(&q, &q)?;
        cache.reset();
        cache.append(&strided(&k, 1, 2)?, &strided(&v, 2, 3)?)?;
        cache.truncate(KEYS - QUERIES);
        for query in 0..QUERIES {
            let position = cache.current_seq_len();
            cache.append(&k.narrow(2, position, 1)?, &v.narrow(2, position, 1)?)?;
            let y = attention.forward_cached(&q.narrow(2, query, 1)?, &cache, None)?;
            assert_eq!(floats(&y), floats(&whole.narrow(2, query, 1)?));
        }
    }
    Ok(())
}

#[test]
fn projections_and_candles_own_cache_are_read_where_they_are() -> Result<()> {
    let (q, mask) = (random(1, &[1, 40, 4, 16])?.transpose(1, 2)?, random(2, &[40, 50])?);
    let new = random(3, &[1, 2, 50, 16])?;
    let (k, v) = candle_nn::kv_cache::KvCache::new(2, 64).append(&new, &new)?;
    let attention = Attention::new(Arc::new(Serial));
    assert_copies_nothing(|| {
        attention.forward(&q, &k, &v, Some(&mask))?.transpose(1, 2)?.reshape((40, 64))
    });
    Ok(())
}

#[test]
fn wrong_tensors_are_named_and_leave_the_cache_alone() -> Result<()> {
    let ([q, k, v], attention) = (q_k_v()?, attention());
    assert_refused(
        attention.forward(&q.get(0)?, &k, &v, None),
        "q is [4, 5, 16], expected [batch,",
    );
    assert_refused(attention.forward(&q.narrow(0, 0, 1)?, &k, &v, None), "the keys' batch of 2");
    assert_refused(attention.forward(&q.narrow(1, 0, 3)?, &k, &v, None), "query heads is 3");
    assert_refused(attention.forward(&q, &v, &v, None), "the size of a query is 16");
    assert_refused(attention.forward(&q, &k, &q, None), "v is [2, 4, 5, 16]");
    let by_head = random(4, &[4, QUERIES, KEYS])?;
    assert_refused(attention.forward(&q, &k, &v, Some(&by_head)), "broadcasts to [2, 1, 5, 140]");
    let flags = Tensor::ones(KEYS, DType::U8, &Device::Cpu)?;
    assert_refused(attention.forward(&q, &k, &v, Some(&flags)), "mask is U8");
    assert_refused(attention.clone().sinks(by_head).forward(&q, &k, &v, None), "sinks has");

    assert_refused(KvCache::new(DType::U8), "dtype is U8");
    let mut cache = KvCache::new(DType::F16)?;
    assert_refused(attention.forward_cached(&q, &cache, None), "the cache is empty");
    cache.append(&k, &v)?;
    assert_refused(cache.append(&k, &k), "expected the cache's");
    assert_refused(cache.append(&k, &v.to_dtype(DType::F64)?), "v is F64");
    assert_eq!(cache.current_seq_len(), KEYS);
    Ok(())
}
