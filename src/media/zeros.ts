const ZEROS = Buffer.alloc(64 * 1024);

export function isZero(data: Uint8Array): boolean {
  for (let start = 0; start < data.length; start += ZEROS.length) {
    const part = data.subarray(start, start + ZEROS.length);
    if (ZEROS.compare(part, 0, part.length, 0, part.length) !== 0) return false;
  }
  return true;
}
