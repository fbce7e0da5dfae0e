// A container has no UUID, and Proxmox VE hands out a freed id again. So the notes of one that Steady made end with a
// mark, which the web interface does not show. One that was imported gets a UUID from its id, name and first MAC. Pure.

import { createHash } from 'node:crypto';
import type { GuestRef } from '../../../guests/observation.ts';
import { compareSlots } from '../../../schema/slots.ts';
import { listOf } from '../../shared/rows.ts';
import type { Properties } from '../properties.ts';
import { isStamped } from '../volumes/marks.ts';
import { descriptionIn, markIn } from './unfinished.ts';

const MARK = /(?:^|\n\n)<!-- steady (\d+) ([0-9a-f-]{36})((?: [^\s>]+)*) -->\s*$/;
/** Version 8 is for UUIDs of one's own making. */
const DERIVED = /^(\w{8})-(\w{4})-8000-8000-(\d{12})$/;

interface Mark {
  readonly uuid: string;
  /** Volumes that bear the container's id and are not its own. */
  readonly borrowed: readonly string[];
}

/** A clone by hand has its source's notes, which name another id. */
function markOn(id: string, config: Properties): Mark | 'foreign' | undefined {
  const unfinished = /\((.*)\)/.exec(markIn(config) ?? '')?.[1];
  if (unfinished) return { uuid: unfinished, borrowed: [] };
  const [, markedId, uuid = '', borrowed = ''] = MARK.exec(config.text('description')) ?? [];
  if (markedId === undefined) return undefined;
  return markedId === id ? { uuid, borrowed: listOf(borrowed) } : 'foreign';
}

function derivedUuid(id: string, config: Properties): string {
  const digest = (text: string): string => createHash('sha256').update(`${id} ${text.toLowerCase()}`).digest('hex');
  const [nic = ''] = config.keys(/^net\d+$/).sort(compareSlots);
  const [mac, name] = [config.inner(nic, '').text('hwaddr'), config.text('hostname')];
  return `${digest(mac || name).slice(0, 8)}-${digest(name).slice(0, 4)}-8000-8000-${id.padStart(12, '0')}`;
}

export function isMarked(id: string, config: Properties): boolean {
  return typeof markOn(id, config) === 'object';
}

export function containerUuid(id: string, config: Properties): string {
  const mark = markOn(id, config);
  return typeof mark === 'object' ? mark.uuid : derivedUuid(id, config);
}

export function isSameContainer(id: string, config: Properties, uuid: string): boolean {
  const mark = markOn(id, config);
  if (typeof mark === 'object') return mark.uuid === uuid;
  const [, mac, name] = DERIVED.exec(uuid) ?? [];
  // Somebody has rewritten the notes. No container that was made by hand has the stamp.
  if (!mac) return mark === undefined && isStamped(config.inner('rootfs', 'file'));
  // It may have been given a new name or a new NIC, but hardly both.
  const [, macNow, nameNow] = DERIVED.exec(derivedUuid(id, config)) ?? [];
  return mac === macNow || name === nameNow;
}

export function borrowedIn(id: string, config: Properties): readonly string[] {
  const mark = markOn(id, config);
  return typeof mark === 'object' ? mark.borrowed : [];
}

export function notesIn(config: Properties): string {
  return descriptionIn(config).replace(MARK, '');
}

/** The notes with the mark. */
export function markedNotes(notes: string, { id, uuid }: GuestRef, borrowed: readonly string[]): string {
  return [notes.trimEnd(), `<!-- ${['steady', id, uuid, ...borrowed].join(' ')} -->`].filter(Boolean).join('\n\n');
}
