// A whole configuration as data, which one runner prints as HCL and the other evaluates itself.
import { isDeepStrictEqual } from 'node:util';
import type { Json } from '../../support/cli-output.ts';

/** An attribute of another resource, as in `steady_vm.a.volumes.scsi1`. */
export interface Reference {
  $to: string;
  path: string[];
}

export interface Block {
  type: string;
  label: string;
  /** The inputs of each instance. With `count`, removing one shifts those after it. */
  instances: Json[];
  hasCount?: boolean;
  createBeforeDestroy?: boolean;
}

export interface Configuration {
  blocks: Block[];
  moved: { from: string; to: string }[];
  imports: { to: string; id: string }[];
}

export interface Declared {
  address: string;
  type: string;
  block: Block;
  inputs: Json;
}

export const emptyConfiguration = (): Configuration => ({ blocks: [], moved: [], imports: [] });
export const isGuest = ({ type }: { type: string }) => type.endsWith('_vm');
export const isReference = (value: Json): value is Reference => Boolean(value?.$to);
export const nameOf = ({ type, label }: Block) => `${type}.${label}`;
export const withoutIndex = (address: string) => address.replace(/\[\d+\]$/, '');

export function declaredIn(blocks: Block[]): Declared[] {
  return blocks.flatMap((block) =>
    block.instances.map((inputs, index) => ({
      address: nameOf(block) + (block.hasCount ? `[${index}]` : ''),
      type: block.type,
      block,
      inputs,
    })),
  );
}

export function mapReferences(value: Json, replace: (reference: Reference) => Json): Json {
  if (isReference(value)) return replace(value);
  if (Array.isArray(value)) return value.map((each) => mapReferences(each, replace));
  if (value === null || typeof value !== 'object') return value;
  return Object.fromEntries(Object.entries(value).map(([key, each]) => [key, mapReferences(each, replace)]));
}

export function referencesIn(value: Json): Reference[] {
  const found: Reference[] = [];
  mapReferences(value, (reference) => found.push(reference));
  return found;
}

/** The names of the blocks that this one refers to, directly or not. */
export function dependenciesOf(block: Block, { blocks }: Configuration): string[] {
  const found = new Set<string>();
  const visit = (from: Block | undefined) => {
    for (const name of referencesIn(from?.instances).map(({ $to }) => withoutIndex($to))) {
      if (found.has(name)) continue;
      found.add(name);
      visit(blocks.find((each) => nameOf(each) === name));
    }
  };
  visit(block);
  return [...found];
}

function expression(value: Json): string {
  if (isReference(value)) return [value.$to, ...value.path].join('.');
  if (Array.isArray(value)) return `[${value.map(expression).join(', ')}]`;
  if (value === null || typeof value !== 'object') return JSON.stringify(value ?? null);
  const entries = Object.entries(value).map(([key, each]) => `${key} = ${expression(each)}`);
  return `{ ${entries.join(', ')} }`;
}

function blockToHcl({ type, label, instances, hasCount, createBeforeDestroy }: Block) {
  const lines = Object.keys(Object.assign({}, ...instances)).map((key) => {
    const values = instances.map((inputs) => inputs[key]);
    const isShared = values.every((value) => isDeepStrictEqual(value, values[0]));
    return `${key} = ${isShared ? expression(values[0]) : `${expression(values)}[count.index]`}`;
  });
  if (hasCount) lines.unshift(`count = ${instances.length}`);
  if (createBeforeDestroy) lines.push('lifecycle { create_before_destroy = true }');
  return `resource "${type}" "${label}" {\n${lines.map((line) => `  ${line}\n`).join('')}}`;
}

export function toHcl({ blocks, moved, imports }: Configuration) {
  return [
    ...blocks.map(blockToHcl),
    ...moved.map(({ from, to }) => `moved {\n  from = ${from}\n  to = ${to}\n}`),
    ...imports.map(({ to, id }) => `import {\n  to = ${to}\n  id = ${JSON.stringify(id)}\n}`),
  ].join('\n');
}

export { expression as toExpression };
