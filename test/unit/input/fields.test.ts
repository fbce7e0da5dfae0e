import { encode as pack } from '@msgpack/msgpack';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { readConfiguration } from '../../../src/guests/configuration.ts';
import { vmFields } from '../../../src/guests/vm/fields.ts';
import { vmKind } from '../../../src/guests/vm/kind.ts';
import { decode, decodeJson } from '../../../src/plugin/decode.ts';
import { encode } from '../../../src/plugin/encode.ts';
import { parseJsonExactly } from '../../../src/plugin/numbers.ts';
import { diskFields } from '../../../src/resources/objects/disk.ts';
import { imageFields } from '../../../src/resources/objects/image-fields.ts';
import { networkFields } from '../../../src/resources/objects/network-fields.ts';
import { snapshotFields } from '../../../src/resources/objects/snapshot.ts';
import { storageFields } from '../../../src/resources/objects/storage-fields.ts';
import { createProvider } from '../../../src/resources/provider.ts';
import { BadValue, type Children, type Field } from '../../../src/schema/field.ts';
import { readTree } from '../../../src/schema/tree.ts';
import { formatSize, KiB, MiB, parseSize } from '../../../src/schema/units.ts';
import { damagedBytes, damagedText, noise, readOrRefused, runs } from './fuzz.ts';

function fieldsIn(children: Children): Field[] {
  return Object.values(children).flatMap((child) => (child.node === 'field' ? child : fieldsIn(child.children)));
}

const declarations = [
  vmFields,
  vmKind.policyFields,
  networkFields,
  diskFields,
  imageFields,
  snapshotFields,
  storageFields,
];
const textFields = declarations.flatMap(fieldsIn).filter(({ type }) => type !== 'number' && type !== 'bool');
const codecs = [...new Map(textFields.map((field) => [field.parse, field])).values()];
const parse = (field: Field, text: string) =>
  readOrRefused(() => field.parse(field.type === 'string' ? text : [text]), BadValue);

describe('every field that takes text', () => {
  test('refuses it, or gives a meaning that reads back the same', () => {
    const texts = damagedText(
      ...[
        '',
        '1.5GiB',
        '1h30m',
        '192.0.2.1/24',
        '2001:db8::1/64',
        '::ffff:1.2.3.4',
        '52:54:00:12:34:56',
        'web.example',
      ],
      ...['0000:01:00.0', '046d:c52b', '/dev/ttyS0', 'ssh-ed25519 AAAA a', '{"a":1}', '0x5000c500a1b2c3d4'],
    );
    const reads = fc.property(texts, (text) => {
      for (const field of codecs) {
        const meaning = parse(field, text);
        // Only the first byte order mark is one.
        if (meaning === undefined || text.includes('\ufeff')) continue;
        expect(field.parse(field.format(meaning)), field.doc).toEqual(meaning);
      }
    });
    fc.assert(reads, runs(500));
  });

  // A pattern that backtracks would need hours for these.
  test.each(['\n', ' ', '1', 'a.', 'ssh-'])('gets through the longest run of %j that it takes', (unit) => {
    for (const bytes of [64 * KiB, 2 * MiB]) {
      const text = `${unit.repeat(bytes / unit.length - 1)}!`;
      expect(codecs.filter((field) => parse(field, text) === undefined).length).toBeGreaterThan(0);
    }
  });
});

test('any size survives formatting', () => {
  const survives = fc.property(fc.maxSafeNat(), (bytes) => parseSize(formatSize(bytes)) === bytes);
  fc.assert(survives, runs(500));
});

describe('limits', () => {
  const problemsOf = (inputs: Record<string, unknown>) =>
    readConfiguration(vmKind, inputs).problems.map(({ path, message }) => `${path.join('.')}: ${message}`);
  const many = <T>(length: number, entry: (at: number) => T) => Array.from({ length }, (_, at) => entry(at));
  const keyed = (length: number, prefix: string, value: unknown) =>
    Object.fromEntries(many(length, (at) => [`${prefix}${at}`, value]));

  test.each([
    ['name', 64 * KiB, '64KiB', (n: number) => ({ name: 'a'.repeat(n) })],
    ['description', MiB, '1MiB', (n: number) => ({ description: 'a'.repeat(n) })],
    ['cloud_init.user_data', 8 * MiB, '8MiB', (n: number) => ({ cloud_init: { user_data: 'a'.repeat(n) } })],
    ['ignition_wo', 8 * MiB, '8MiB', (n: number) => ({ ignition_wo: `"${'a'.repeat(n - 2)}"` })],
    ['vsphere.extra_config.a', 8 * MiB, '8MiB', (n: number) => ({ vsphere: { extra_config: { a: 'a'.repeat(n) } } })],
    ['tags', 1000, '1000', (n: number) => ({ tags: many(n, (at) => `t${at}`) })],
    ['nics', 1000, '1000', (n: number) => ({ nics: keyed(n, 'net', {}) })],
    ['proxmox.config', 1000, '1000', (n: number) => ({ proxmox: { config: keyed(n, 'k', '1') } })],
  ])('%s takes %d and refuses more, by name', (path, most, said, inputs) => {
    expect(problemsOf(inputs(most))).toEqual([]);
    expect(problemsOf(inputs(most + 1))).toEqual([
      expect.stringMatching(`^${path}: This has ${most + 1} .* ${said}.$`),
    ]);
  });

  test('a network takes 5000 host names and refuses more, by name', () => {
    const problems = [5000, 5001].map((count) => {
      const findings = { problems: [], unknown: [] };
      readTree(networkFields, { dns: { hosts: keyed(count, 'h', '10.0.0.2') } }, findings);
      return findings.problems;
    });
    expect(problems).toEqual([[], [{ path: ['dns', 'hosts'], message: 'This has 5001 entries. Keep to 5000.' }]]);
  });
});

describe('values from the CLI', () => {
  const { schema } = createProvider({}).resources.steady_vm;
  const sample = { name: 'a', cpus: 2, tags: ['x'], disks: { scsi0: { size: '1G', limits: { read_mibps: 0.5 } } } };
  const again = (value) => decode(encode(value, schema, { onMismatch: () => expect.fail('mismatch') }), schema);

  test('a damaged message is an error, or a value of the schema', () => {
    const reads = fc.property(damagedBytes(Buffer.from(pack(sample))), (bytes) => {
      let value: unknown;
      try {
        value = decode(bytes, schema);
      } catch (error) {
        // MessagePack's own decoder reports a short message as a RangeError.
        return void expect(error).not.toBeInstanceOf(TypeError);
      }
      expect(again(value)?.name).toEqual(value?.name);
    });
    fc.assert(reads, runs(300));
  });

  test('any JSON in any attribute of a state is an error, or a value of the schema', () => {
    const attribute = fc.constantFrom(...Object.keys(schema.attributes).filter((name) => !name.endsWith('_wo')));
    const reads = fc.property(attribute, fc.jsonValue({ maxDepth: 3 }), (name, json) => {
      const value = readOrRefused(() => decodeJson(parseJsonExactly(JSON.stringify({ [name]: json })), schema), Error);
      if (value) expect(Object.keys(again(value))).toEqual(Object.keys(value));
    });
    fc.assert(reads, runs(300));
  });

  test('text that looks like a long number stays text', () => {
    const keeps = fc.property(noise, (text) => {
      const json = `{"a":${JSON.stringify(text)},"b":12345678901234567890}`;
      expect(parseJsonExactly(json)).toEqual({ a: text, b: '12345678901234567890' });
    });
    fc.assert(keeps, runs(300));
  });
});
