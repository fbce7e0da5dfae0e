// From the CLI's two encodings, MessagePack and the JSON of a state file, to values.
import { Decoder, ExtData } from '@msgpack/msgpack';
import { type Block, type ObjectValue, type Path, UNKNOWN, type Value } from './api.ts';
import { parseNumber } from './numbers.ts';
import { childShape, formatPath, type Shape, shapeOfBlock, shapeOfType, type WireType } from './shape.ts';

/** The types that dynamic collections arrived with, so that one which is handed back keeps its type. */
export const dynamicTypes = new WeakMap<object, WireType>();

// Strings stay raw because the library would drop a leading byte order mark.
const decoder = new Decoder({ useBigInt64: true, rawStrings: true });

function textOf(raw: unknown): string | undefined {
  if (raw instanceof Uint8Array) return Buffer.from(raw.buffer, raw.byteOffset, raw.length).toString();
  return typeof raw === 'string' ? raw : undefined;
}

function isRecord(raw: unknown): raw is Readonly<Record<string, unknown>> {
  return typeof raw === 'object' && raw !== null && !Array.isArray(raw) && !(raw instanceof Uint8Array);
}

function convertDynamic(raw: unknown, path: Path): Value | undefined {
  const pair = Array.isArray(raw) ? { type: JSON.parse(textOf(raw[0]) ?? ''), value: raw[1] } : raw;
  if (!isRecord(pair) || !pair.type) return undefined;
  const type = pair.type as WireType;
  const value = convert(pair.value, shapeOfType(type), path);
  if (typeof value === 'object' && value !== null) dynamicTypes.set(value, type);
  return value;
}

/** Undefined where `raw` is not of this shape. */
function convertKnown(raw: unknown, shape: Shape, path: Path): Value | undefined {
  switch (shape.kind) {
    case 'string':
      return textOf(raw);
    case 'bool':
      return typeof raw === 'boolean' ? raw : undefined;
    case 'number':
      return typeof raw === 'number' ? raw : parseNumber(typeof raw === 'bigint' ? `${raw}` : (textOf(raw) ?? ''));
    case 'dynamic':
      return convertDynamic(raw, path);
    case 'list':
    case 'set':
    case 'tuple':
      if (!Array.isArray(raw)) return undefined;
      return raw.map((item, index) => convert(item, childShape(shape, index) ?? { kind: 'dynamic' }, [...path, index]));
    case 'map':
      if (!isRecord(raw)) return undefined;
      return Object.fromEntries(
        Object.entries(raw).map(([key, item]) => [key, convert(item, shape.element, [...path, key])]),
      );
    case 'object': {
      if (!isRecord(raw)) return undefined;
      const object: Record<string, Value> = shape.blank();
      shape.fields.forEach((field, name) => {
        if (raw[name] != null) object[name] = convert(raw[name], field, [...path, name]);
      });
      return object;
    }
  }
}

function convert(raw: unknown, shape: Shape, path: Path): Value {
  if (raw === null || raw === undefined) return null;
  // Every extension is an unknown value. What a refined one adds may be dropped.
  if (raw instanceof ExtData) return UNKNOWN;
  const value = convertKnown(raw, shape, path);
  if (value === undefined)
    throw new Error(`Expected a value of type ${shape.kind} at ${formatPath(path) || 'the root'}.`);
  return value;
}

/** Reads parsed JSON by the schema: attributes that it lacks are dropped, and those that it has gained are null. */
export function decodeJson(json: unknown, block: Block): ObjectValue | null {
  return convert(json, shapeOfBlock(block), []) as ObjectValue | null;
}

export function decode(msgpack: Uint8Array | undefined, block: Block): ObjectValue | null {
  if (!msgpack?.length) return null;
  const raw = decoder.decode(msgpack);
  if (!(raw instanceof ExtData)) return decodeJson(raw, block);
  const names = Object.keys({ ...block.attributes, ...block.blocks });
  return Object.fromEntries(names.map((name) => [name, UNKNOWN]));
}
