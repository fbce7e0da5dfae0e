// Which of the volumes that a guest has now are its own. A name alone proves nothing, since platforms reuse names.

import type { Observation } from '../guests/observation.ts';
import type { Rules } from '../guests/rules.ts';
import { type Mark, marksConflict } from '../guests/volumes.ts';
import { type KnownGuest, layoutOf } from './known-guest.ts';

type Tracked = 'volumes' | 'marks' | 'pending' | 'unmarked' | 'succeeded' | 'released' | 'lost';

/** The record, with what is known of the reading that it stems from. */
export type LastOwnership = Pick<KnownGuest, 'volumes' | 'marks' | 'pending' | 'facts'> &
  Partial<Pick<KnownGuest, Tracked | 'claims'>> & { readonly host: string };

interface Match {
  /** The slot that the record has it under. */
  readonly was: string;
  /** Whether it has to bear the recorded mark, as the very file and a plain copy do. A move may make a new one. */
  readonly keepsMark: boolean;
}

function matchOf(
  rules: Rules,
  last: LastOwnership,
  observed: Observation,
  slot: string,
  id: string,
): Match | undefined {
  const mark = observed.marks[slot] ?? {};
  const was = [slot, ...Object.keys(last.volumes)].find((each) => last.volumes[each] === id);
  if (was !== undefined) {
    // A migration copies local volumes under the same ids.
    return marksConflict(last.marks[was], mark)
      ? undefined
      : { was, keepsMark: ['', observed.host].includes(last.host) };
  }
  const recorded = last.volumes[slot];
  if (recorded === undefined) return undefined;
  const before = { id: recorded, mark: last.marks[slot] ?? {}, facts: last.facts };
  const now = { id, mark, facts: observed.facts };
  if (rules.succeedsVolume?.(before, now, slot)) return { was: slot, keepsMark: false };
  const isCopy = rules.resemblesCopy?.(before, now, slot) && !marksConflict(before.mark, mark);
  return isCopy ? { was: slot, keepsMark: true } : undefined;
}

export function trackOwnership(rules: Rules, last: LastOwnership, observed: Observation): Pick<KnownGuest, Tracked> {
  const [volumes, lost]: [Record<string, string>, Record<string, string>] = [{}, { ...last.lost }];
  const marks: Record<string, Mark> = {};
  const succeeded = { ...last.succeeded };
  const [unmarked, released, held]: [string[], string[], string[]] = [[], [], []];

  for (const [slot, { kind, volume }] of Object.entries(layoutOf({ rules }).drivesIn(observed.stored))) {
    if (kind !== 'volume' || !volume) continue;
    held.push(volume);
    const match = matchOf(rules, last, observed, slot, volume);
    const isClaimed = last.claims?.includes(slot);
    if (observed.borrowed.includes(slot)) {
      if (match || last.released?.includes(slot)) released.push(slot);
    } else if (match || isClaimed) {
      const former = match?.keepsMark && !isClaimed ? match.was : undefined;
      volumes[slot] = volume;
      marks[slot] = { ...(former === undefined ? {} : last.marks[former]), ...observed.marks[slot] };
      const id = match && !isClaimed ? last.volumes[match.was] : undefined;
      if (former === undefined || id !== volume || last.unmarked?.includes(former)) unmarked.push(slot);
      if (id && id !== volume) succeeded[slot] = { id, mark: last.marks[slot] ?? {} };
      delete lost[slot];
    }
  }
  for (const [slot, id] of Object.entries(last.volumes)) {
    if (!volumes[slot] && !released.includes(slot) && !last.pending.some((each) => each.id === id)) lost[slot] = id;
  }
  // What is still in a slot was never detached, or has been put back.
  const pending = last.pending.filter(({ id }) => !held.includes(id));
  return { volumes, marks, pending, unmarked, succeeded, released, lost };
}
