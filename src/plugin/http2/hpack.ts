// Header compression, RFC 7541. Text is Latin-1, so a string's length is its size in bytes.

type Header = readonly [name: string, value: string];

/** Appendix A. Of the values only `:path` is ever read, and no gRPC method has one of the table's two. */
const STATIC_NAMES = `:authority :method :method :path :path :scheme :scheme :status :status :status :status :status
  :status :status accept-charset accept-encoding accept-language accept-ranges accept access-control-allow-origin age
  allow authorization cache-control content-disposition content-encoding content-language content-length
  content-location content-range content-type cookie date etag expect expires from host if-match if-modified-since
  if-none-match if-range if-unmodified-since last-modified link location max-forwards proxy-authenticate
  proxy-authorization range referer refresh retry-after server set-cookie strict-transport-security transfer-encoding
  user-agent vary via www-authenticate`.split(/\s+/);

/** Appendix B: the length of each byte's Huffman code, as a digit in base 32. The code is canonical, so they define it. */
const CODE_LENGTHS =
  'dnsssssssoussussssssssusssssssss6aacd68baa8b8666555666666678f6ca' +
  'd67777777777777777777777878djde6f56565666577666567655677777fbeds' +
  'kmkkmmmnmnnnnnonoomnonnnnlmnmnnomlkmmnnlnmmolmnnllmlnmnnkmmmnmmn' +
  'qqkjmnmpqqqrrqopjlqrrqrollqqsrrrkoklmllnmmppooqnqrqqrrrrrsrrrrrq';
const LONGEST_CODE = 30;
const TABLE_BYTES = 4096;
const ENTRY_OVERHEAD = 32;

/** By code, with a 1 put in front so that its length counts. */
const CHARACTERS = new Map<number, string>();
for (let length = 1, code = 2; length <= LONGEST_CODE; length++, code *= 2) {
  const digit = length.toString(32);
  for (let byte = CODE_LENGTHS.indexOf(digit); byte >= 0; byte = CODE_LENGTHS.indexOf(digit, byte + 1))
    CHARACTERS.set(code++, String.fromCharCode(byte));
}

function decodeHuffman(bytes: Buffer): string {
  let [text, code] = ['', 1];
  for (const byte of bytes) {
    for (let bit = 7; bit >= 0; bit--) {
      code = code * 2 + ((byte >> bit) & 1);
      const character = CHARACTERS.get(code);
      if (character === undefined) continue;
      text += character;
      code = 1;
    }
  }
  return text;
}

/** One for each connection, which has to show it every block of headers, in order. Throws on a malformed one. */
export class HeaderDecoder {
  /** The newest first. */
  readonly #table: Header[] = [];
  #size = 0;
  #limit = TABLE_BYTES;
  #block: Buffer = Buffer.alloc(0);
  #at = 0;

  pathIn(block: Buffer): string {
    this.#block = block;
    this.#at = 0;
    let path = '';
    while (this.#at < block.length) {
      const header = this.#next();
      if (header?.[0] === ':path') path = header[1];
    }
    return path;
  }

  #next(): Header | undefined {
    const kind = this.#block.readUInt8(this.#at);
    if (kind >= 0x80) return this.#entry(this.#integer(0x7f));
    if (kind >= 0x40) return this.#remember(this.#literal(0x3f));
    if (kind < 0x20) return this.#literal(0x0f);
    this.#limit = Math.min(this.#integer(0x1f), TABLE_BYTES);
    this.#evict();
    return undefined;
  }

  #entry(index: number): Header {
    const name = STATIC_NAMES[index - 1];
    const header = name === undefined ? this.#table[index - 1 - STATIC_NAMES.length] : ([name, ''] as const);
    if (!header) throw new Error(`There is no header with the index ${index}.`);
    return header;
  }

  #literal(mask: number): Header {
    const index = this.#integer(mask);
    return [index === 0 ? this.#text() : this.#entry(index)[0], this.#text()];
  }

  #remember(header: Header): Header {
    this.#table.unshift(header);
    this.#size += sizeOf(header);
    this.#evict();
    return header;
  }

  #evict(): void {
    while (this.#size > this.#limit) this.#size -= sizeOf(this.#table.pop() as Header);
  }

  #integer(mask: number): number {
    let value = this.#block.readUInt8(this.#at++) & mask;
    for (let weight = 1, goesOn = value === mask; goesOn; weight *= 0x80) {
      const byte = this.#block.readUInt8(this.#at++);
      value += (byte & 0x7f) * weight;
      goesOn = byte >= 0x80;
    }
    return value;
  }

  #text(): string {
    const isCoded = this.#block.readUInt8(this.#at) >= 0x80;
    const length = this.#integer(0x7f);
    const bytes = this.#block.subarray(this.#at, this.#at + length);
    if (bytes.length !== length) throw new Error('A header is cut short.');
    this.#at += length;
    return isCoded ? decodeHuffman(bytes) : bytes.toString('latin1');
  }
}

function sizeOf([name, value]: Header): number {
  return name.length + value.length + ENTRY_OVERHEAD;
}

/** As plain literals, which need no table. */
export function encodeHeaders(headers: Readonly<Record<string, string>>): Buffer {
  const counted = (text: string): string => {
    if (text.length < 0x7f) return String.fromCharCode(text.length) + text;
    const bytes = [0x7f];
    let rest = text.length - 0x7f;
    for (; rest >= 0x80; rest >>= 7) bytes.push((rest & 0x7f) | 0x80);
    return String.fromCharCode(...bytes, rest) + text;
  };
  const fields = Object.entries(headers).map(([name, value]) => `\0${counted(name)}${counted(value)}`);
  return Buffer.from(fields.join(''), 'latin1');
}
