Name: "=checks, é"
file: matmul.mojo
params:
- $M: [1, 2]
  N: 16
  K: 64
  dtype: [float16, affine4]
  precision: int8
  mode: verify
  threads: 1
  isa: portable
