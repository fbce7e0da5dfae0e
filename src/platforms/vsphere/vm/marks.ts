// What guards a VM's data, kept where its guest cannot write: whether it is protected, and which disks are not its own.
// Its spread group is among them, since a clone must not inherit that either.
//
// A running VM takes no advanced setting but `guestinfo.*`, which the guest can write too. So the marks are a custom
// attribute, or a last line in the VM's notes where that cannot be had.

import { type Data, itemsAt, textAt } from '../wire/data.ts';

export const PROTECTED = 'protected';
export const SPREAD = 'spread=';
const LINE = /\s*\[steady ([\w-]+): ([^\]\n]*)\]/g;

export interface Marks {
  readonly words: readonly string[];
  readonly keptIn: 'attribute' | 'annotation' | undefined;
}

/** `values` has the VM's `customValue`. Marks name their VM, so that those which a clone inherits count for nothing. */
export function readMarks(uuid: string, values: Data, annotation: string | undefined): Marks {
  const wordsIn = (text = ''): string[] | undefined =>
    [...text.matchAll(LINE)].find(([, owner]) => owner === uuid)?.[2]?.split(' ');
  const noted = wordsIn(annotation);
  if (noted) return { words: noted, keptIn: 'annotation' };
  const words = wordsIn(
    itemsAt(values, 'customValue')
      .map((each) => textAt(each, 'value'))
      .join(),
  );
  return { words: words ?? [], keptIn: words && 'attribute' };
}

export function spreadGroupOf({ words }: Marks): string {
  return words.find((word) => word.startsWith(SPREAD))?.slice(SPREAD.length) ?? '';
}

export function formatMarks(uuid: string, words: readonly string[]): string {
  return words.length > 0 ? `[steady ${uuid}: ${words.join(' ')}]` : '';
}

export function withoutMarks(annotation: string): string {
  return annotation.replace(LINE, '');
}

export function annotationWith(description: string, uuid: string, words: readonly string[]): string {
  return [description, formatMarks(uuid, words)].filter(Boolean).join('\n\n');
}
