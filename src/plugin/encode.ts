// From values to the MessagePack that the CLI reads.
import { Encoder, ExtData } from '@msgpack/msgpack';
import { type Block, ExactNumber, type ObjectValue, type Path, UNKNOWN, type Value } from './api.ts';
import { dynamicTypes } from './decode.ts';
import { childShape, type Shape, shapeOfBlock, shapeOfType, type WireType } from './shape.ts';

export interface EncodeOptions {
  /** Told of each value that does not fit the schema. It is sent as null, so that the rest of a state is still saved. */
  onMismatch(path: Path, expected: string): void;
  readonly unknownAsNull?: boolean;
}

const encoder = new Encoder();
const PACKED_UNKNOWN = new ExtData(0, new Uint8Array(1));

export function isObjectValue(value: Value | undefined): value is ObjectValue {
  return typeof value === 'object' && value !== null && !Array.isArray(value) && !(value instanceof ExactNumber);
}

function typeOf(value: Value | undefined): WireType {
  if (value === null || value === undefined || value === UNKNOWN) return 'dynamic';
  if (typeof value === 'string') return 'string';
  if (typeof value === 'boolean') return 'bool';
  if (typeof value === 'number' || value instanceof ExactNumber) return 'number';
  const original = dynamicTypes.get(value);
  if (original) return original;
  if (!isObjectValue(value)) return ['tuple', value.map(typeOf)];
  return ['object', Object.fromEntries(Object.entries(value).map(([name, item]) => [name, typeOf(item)]))];
}

function packNumber(value: Value): number | string | undefined {
  if (value instanceof ExactNumber) return value.text;
  if (typeof value !== 'number' || Number.isNaN(value)) return undefined;
  // As text, 0.1 is the decimal that the user wrote and not the nearest double.
  return Number.isSafeInteger(value) || !Number.isFinite(value) ? value : `${value}`;
}

/** Undefined where `value` is not of this shape. */
function packKnown(value: Value, shape: Shape, path: Path, options: EncodeOptions): unknown {
  switch (shape.kind) {
    case 'string':
      // Through a buffer, half a surrogate pair from a platform becomes valid UTF-8.
      if (typeof value !== 'string') return undefined;
      return /\p{Surrogate}/u.test(value) ? Buffer.from(value).toString() : value;
    case 'bool':
      return typeof value === 'boolean' ? value : undefined;
    case 'number':
      return packNumber(value);
    case 'dynamic': {
      const type = typeOf(value);
      return [Buffer.from(JSON.stringify(type)), pack(value, shapeOfType(type), path, options)];
    }
    case 'list':
    case 'set':
    case 'tuple':
      if (!Array.isArray(value)) return undefined;
      return value.map((item, at) => pack(item, childShape(shape, at) ?? { kind: 'dynamic' }, [...path, at], options));
    case 'map':
      if (!isObjectValue(value)) return undefined;
      return Object.fromEntries(
        Object.entries(value)
          .filter(([, item]) => item !== undefined)
          .map(([key, item]) => [key, pack(item, shape.element, [...path, key], options)]),
      );
    case 'object': {
      if (!isObjectValue(value)) return undefined;
      const object: Record<string, unknown> = shape.blank();
      shape.fields.forEach((field, name) => {
        if (value[name] != null) object[name] = pack(value[name], field, [...path, name], options);
      });
      return object;
    }
  }
}

function pack(value: Value | undefined, shape: Shape, path: Path, options: EncodeOptions): unknown {
  if (value === null || value === undefined || shape.writeOnly) return null;
  if (value === UNKNOWN) return options.unknownAsNull ? null : PACKED_UNKNOWN;
  const packed = packKnown(value, shape, path, options);
  if (packed === undefined) options.onMismatch(path, shape.kind);
  return packed ?? null;
}

/** Only plans and states travel to the CLI, so write-only attributes are always null here. */
export function encode(value: ObjectValue | null, block: Block, options: EncodeOptions): Uint8Array {
  return encoder.encode(pack(value, shapeOfBlock(block), [], options));
}
