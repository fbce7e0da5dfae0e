// One tree for blocks, nested attributes and types, so that whatever walks a value is written once.
import type { Attribute, Attributes, Block, Path, Type } from './api.ts';

export type Shape = { readonly writeOnly?: boolean } & (
  | { readonly kind: 'string' | 'number' | 'bool' | 'dynamic' }
  | { readonly kind: 'list' | 'set' | 'map'; readonly element: Shape; readonly nested?: boolean }
  | {
      readonly kind: 'object';
      readonly fields: ReadonlyMap<string, Shape>;
      /** A new object with every field null, as most are. */
      blank(): Record<string, null>;
    }
  | { readonly kind: 'tuple'; readonly elements: readonly Shape[] }
);

/** Tuples occur only inside dynamic values. */
export type WireType =
  | Extract<Type, string>
  | readonly ['list' | 'set' | 'map', WireType]
  | readonly ['object', Readonly<Record<string, WireType>>]
  | readonly ['tuple', readonly WireType[]];

function fieldsOf<T>(record: Readonly<Record<string, T>>, shapeOf: (item: T) => Shape): Map<string, Shape> {
  return new Map(Object.entries(record).map(([name, item]) => [name, shapeOf(item)]));
}

function objectOf(fields: ReadonlyMap<string, Shape>): Shape {
  // Parsing sizes an object once. A copy grows key by key, and leaves fifteen times as much garbage.
  const text = JSON.stringify(Object.fromEntries([...fields.keys()].map((name) => [name, null])));
  return { kind: 'object', fields, blank: () => JSON.parse(text) };
}

export function shapeOfType(type: WireType): Shape {
  if (typeof type === 'string') return { kind: type };
  if (type[0] === 'object') return objectOf(fieldsOf(type[1], shapeOfType));
  if (type[0] === 'tuple') return { kind: 'tuple', elements: type[1].map(shapeOfType) };
  return { kind: type[0], element: shapeOfType(type[1]) };
}

function shapeOfNested(nesting: 'single' | 'map' | 'list', attributes: Attributes): Shape {
  const element = shapeOfBlock({ attributes });
  return nesting === 'single' ? element : { kind: nesting, element, nested: true };
}

function shapeOfAttribute(attribute: Attribute): Shape {
  const shape =
    'type' in attribute ? shapeOfType(attribute.type) : shapeOfNested(attribute.nesting, attribute.attributes);
  return attribute.writeOnly ? { ...shape, writeOnly: true } : shape;
}

const shapes = new WeakMap<Block, Shape>();

export function shapeOfBlock(block: Block): Shape {
  const shape =
    shapes.get(block) ??
    objectOf(new Map([...fieldsOf(block.attributes, shapeOfAttribute), ...fieldsOf(block.blocks ?? {}, shapeOfBlock)]));
  shapes.set(block, shape);
  return shape;
}

export function childShape(shape: Shape, step: string | number): Shape | undefined {
  if (shape.kind === 'object') return shape.fields.get(`${step}`);
  if (shape.kind === 'tuple') return shape.elements[Number(step)];
  return 'element' in shape ? shape.element : undefined;
}

export function formatPath(path: Path): string {
  const steps = path.map((step) =>
    typeof step === 'string' && /^[a-z_][\w-]*$/i.test(step) ? `.${step}` : `[${JSON.stringify(step)}]`,
  );
  return steps.join('').replace(/^\./, '');
}
