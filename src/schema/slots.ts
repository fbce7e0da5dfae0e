import { BadValue } from './field.ts';
import { listInWords } from './problem.ts';

export interface Slot {
  readonly bus: string;
  readonly index: number;
}

/** `scsi2` is bus `scsi`, index 2. Anything else has no bus. */
export function parseSlot(slot: string): Slot {
  const match = /^([a-z]+)(0|[1-9]\d{0,2})$/.exec(slot);
  return { bus: match?.[1] ?? '', index: Number(match?.[2] ?? 0) };
}

/** By bus, then by number, so that `net2` comes before `net10`. */
export function compareSlots(a: string, b: string): number {
  const [first, second] = [parseSlot(a), parseSlot(b)];
  if (first.bus === second.bus && first.index !== second.index) return first.index - second.index;
  return a < b ? -1 : Number(a > b);
}

export function slotOn(...buses: readonly string[]): (key: string) => void {
  return (key) => {
    if (buses.includes(parseSlot(key).bus)) return;
    const examples = buses.map((bus) => `${bus}0`);
    throw new BadValue(`${JSON.stringify(key)} is not a slot. Write one such as ${listInWords(examples, 'or')}.`);
  };
}
