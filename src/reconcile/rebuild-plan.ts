// Which disks an update makes anew, under `rebuild_on`.

import type { Difference } from '../guests/change.ts';
import type { Configuration } from '../guests/configuration.ts';
import { valuesAt } from '../guests/spec.ts';
import { inputAt, withInput } from '../schema/inputs.ts';
import { type Path, type Problem, pathText } from '../schema/problem.ts';
import type { Comparison } from './compare.ts';
import { creationEdits } from './creation-inputs.ts';
import { contentsOnceApplied } from './image-contents.ts';
import { type KnownGuest, layoutOf } from './known-guest.ts';

export interface Rebuild {
  readonly slot: string;
  /** The input that was edited: `clone`, or one of the disk's own. */
  readonly path: Path;
}

export interface RebuildPlan {
  readonly certain: readonly Rebuild[];
  /** Those that depend on unknown inputs. */
  readonly open: readonly Rebuild[];
  readonly problems: readonly Problem[];
}

export const NO_REBUILD: RebuildPlan = { certain: [], open: [], problems: [] };

/** The new disk is made with these as they are wanted. */
const MADE_WITH = ['size', 'storage', 'format'];

export function isSystemSlot({ rules, stored }: KnownGuest, slot: string): boolean {
  return rules.kind.bootSlots(stored)[0] === slot;
}

export function planRebuilds(guest: KnownGuest, configuration: Configuration, comparison: Comparison): RebuildPlan {
  const { rules, stored } = guest;
  const { layout, noun } = rules.kind;
  if (configuration.policy.rebuild_on.length + configuration.unknown.length === 0) return NO_REBUILD;
  const isKept = (slot: string): boolean =>
    Boolean(guest.volumes[slot]) &&
    !layout.drivesIn(comparison.declared)[slot]?.attach &&
    !comparison.differences.some((each) => each.action === 'remove' && each.slot === slot);
  const [system = ''] = rules.kind.bootSlots(stored);
  const cameWithClone =
    isKept(system) && guest.inherited.includes(layout.labelOf({ part: layout.drives, slot: system }));

  const edits = creationEdits(guest, configuration);
  const having = (wanted: string): Rebuild[] =>
    edits
      .flatMap(({ path, effect }) =>
        effect === wanted ? { slot: path[1] ?? (cameWithClone ? system : ''), path } : [],
      )
      .filter(({ slot }, index, all) => isKept(slot) && all.findIndex((each) => each.slot === slot) === index);
  const certain = having('rebuilds');

  const problems: Problem[] = [];
  const followsClone = edits.some(({ path, effect }) => effect === 'rebuilds' && path[0] === 'clone');
  if (followsClone && !cameWithClone) {
    const message = `The ${noun} does not boot from a disk that it got from its source, so there is none to rebuild. Use replace_on, or undo the edit.`;
    problems.push({ path: ['clone'], message });
  }
  if (followsClone && configuration.policy['clone.snapshot'] && rules.clonesSnapshotsWhole) {
    const message = 'This platform cannot copy one disk out of a snapshot. Rebuild from a template, or use replace_on.';
    problems.push({ path: ['clone', 'snapshot'], message });
  }
  const renaming = comparison.differences.find(
    (each) => pathText(each.path) === 'host' || rules.renamesVolumes?.(each),
  );
  if (renaming && certain[0]) {
    const message = `This cannot change while ${pathText(certain[0].path)} rebuilds a disk. Apply one after the other.`;
    problems.push({ path: renaming.path, message });
  }
  return { certain, open: having('may rebuild'), problems };
}

/** A disk that is rebuilt is neither grown nor moved, and its successor need not be as large. */
export function withRebuilds(guest: KnownGuest, comparison: Comparison, rebuilds: readonly Rebuild[]): Comparison {
  const layout = layoutOf(guest);
  if (rebuilds.length === 0) return comparison;
  const isRebuilt = ({ part, slot }: Pick<Difference, 'part' | 'slot'>): boolean =>
    part === layout.drives && rebuilds.some((each) => each.slot === slot);
  const desired = layout.buildSpec(layout.placesIn(comparison.desired), (place) => {
    const { size = 0, format = '' } = valuesAt(comparison.declared, place) ?? {};
    const values = valuesAt(comparison.desired, place);
    return isRebuilt(place) ? { ...values, size, format } : values;
  });
  const differences = comparison.differences.filter(
    (each) => !(isRebuilt(each) && each.action === 'set' && MADE_WITH.includes(each.key)),
  );
  return { ...comparison, desired, differences };
}

/** The guest once the new disk is in its slot, so that no later plan makes it again. */
export function onceRebuilt(guest: KnownGuest, configuration: Configuration, { slot, path }: Rebuild): KnownGuest {
  const { layout, driveInputs } = guest.rules.kind;
  const own = [...driveInputs.content, 'size'].map((input) => [layout.drives, slot, input]);
  const applied = [path, ...own].reduce(
    (inputs, each) => withInput(inputs, each, inputAt(configuration.inputs, each)),
    guest.applied,
  );
  const { [slot]: _former, ...others } = guest.contents;
  const content = contentsOnceApplied(guest, configuration)[slot];
  return {
    ...guest,
    applied,
    contents: content ? { ...others, [slot]: content } : others,
    seed: isSystemSlot(guest, slot) ? { ...guest.seed, isUnbooted: true } : guest.seed,
  };
}
