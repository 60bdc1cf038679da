// Runs in a sidecar's thread pool. It stands for any CPU-heavy work on a tensor of 32-bit floats.

export function softmax(data: Buffer): Float32Array {
  if (data.length === 0 || data.length % 4 !== 0) {
    throw Object.assign(new Error(`${data.length} bytes are not a tensor of 32-bit floats`), { code: 'BAD_TENSOR' });
  }
  const tensor = new Float32Array(data.buffer, data.byteOffset, data.length / 4);
  const largest = tensor.reduce((a, b) => Math.max(a, b));
  let sum = 0;
  for (let i = 0; i < tensor.length; i++) {
    tensor[i] = Math.exp(tensor[i] - largest);
    sum += tensor[i];
  }
  for (let i = 0; i < tensor.length; i++) tensor[i] /= sum;
  return tensor;
}
