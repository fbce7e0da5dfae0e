// When a guest gets a new seed: only when what the seed means changes.

import type { Change } from '../guests/change.ts';
import type { Configuration } from '../guests/configuration.ts';
import type { Layout } from '../guests/layout.ts';
import type { PartialSpec, Spec } from '../guests/spec.ts';
import { appliedTo, type KnownGuest } from './known-guest.ts';

/** How `pending_restart` lists a seed that the guest is yet to read. */
export const PENDING_SEED = 'cloud_init';

export interface SeedPlan {
  readonly slot: string;
  /** Where the present seed is, if there is one. */
  readonly formerSlot: string | undefined;
  /** Unless it is `altered`, it is the same seed to the guest. One that `migrates` is written only if it is left behind. */
  readonly reason: 'altered' | 'moved' | 'migrates';
  readonly isByPlatform: boolean;
  /** The guest has booted before, and acts on the new seed at its next boot. */
  readonly runsAgain: boolean;
  readonly keepsHostKeys: boolean;
  readonly readdresses: boolean;
  readonly isNew: boolean;
  /** The guest's own settings as they were. */
  readonly former: Spec['vm'];
  /** The settings that the configuration declares, and those that it did. The rest of the present seed is kept. */
  readonly declared: readonly string[];
  readonly declaredBefore: readonly string[];
}

interface Request {
  readonly declared: PartialSpec;
  readonly desired: Spec;
  readonly changes: readonly Change[];
  readonly isNew: boolean;
  readonly getsSystemDisk: boolean;
}

export function seedSlotIn(layout: Layout, spec: PartialSpec): string | undefined {
  return Object.entries(layout.drivesIn(spec)).find(([, { kind }]) => kind === 'seed')?.[0];
}

export function planSeed(guest: KnownGuest, configuration: Configuration, request: Request): SeedPlan | undefined {
  const { rules, stored, seed: record } = guest;
  const { layout, seed } = rules.kind;
  const { declared, desired, changes, isNew } = request;
  const [slot, maker] = [seedSlotIn(layout, desired), rules.seedMaker?.(desired)];
  if (!seed || slot === undefined || maker === 'nobody') return undefined;

  const isByPlatform = maker === 'platform';
  const followsName = isByPlatform || guest.inherits || seedSlotIn(layout, declared) !== undefined;
  const edit = { stored, desired, isByPlatform, followsName };
  const isFresh = isNew || record.isUnbooted === true || request.getsSystemDisk;
  const formerSlot = seedSlotIn(layout, stored);
  // A new disk must not keep the host keys of its image.
  const isStale = record.isDue || (isFresh && record.keepsHostKeys) || maker !== rules.seedMaker?.(stored);
  const isAltered = isStale || formerSlot === undefined || changes.some((change) => seed.isAlteredBy(change, edit));
  const isMoved =
    record.isMissing ||
    changes.some((each) => (each.part === layout.drives && each.slot === slot) || seed.isMovedBy(each));
  const migrates = rules.leavesSeedBehind && !isByPlatform && changes.some(({ path }) => path[0] === 'host');
  if (!isAltered && !isMoved && !migrates) return undefined;

  const runsAgain = Boolean(isAltered) && !isFresh && seed.runsAgain(desired);
  return {
    slot,
    formerSlot,
    reason: isAltered ? 'altered' : isMoved ? 'moved' : 'migrates',
    isByPlatform,
    runsAgain,
    keepsHostKeys: isAltered ? runsAgain && !isByPlatform : record.keepsHostKeys === true,
    readdresses: changes.some((change) => seed.readdresses(change, edit)),
    isNew,
    former: stored.vm,
    declared: Object.keys(configuration.declared.vm),
    declaredBefore: Object.keys(appliedTo(guest).declared.vm),
  };
}

/** Whether an unknown input could yet change the seed, or the lack of one. */
export function mayReseed(guest: KnownGuest, { unknown }: Configuration, desired: Spec): boolean {
  const { layout, seed, seedInputs, driveInputs } = guest.rules.kind;
  const seedSlot = seedSlotIn(layout, desired);
  const shapesSeed = ([root = '', slot, key]: readonly string[]): boolean => {
    if (root === layout.drives) return key === undefined || key === driveInputs.seed || slot === seedSlot;
    if (root === 'nics') return key === undefined || key.startsWith('ipv') || (key === 'mac' && seedSlot !== undefined);
    const follows = ['name', 'os', 'remove', 'inherit_devices', guest.rules.platform].includes(root);
    return seedInputs.includes(root) || (follows && seedSlot !== undefined);
  };
  return seed !== undefined && unknown.some(shapesSeed);
}

/** The record once the plan's seed is written. */
export function onceSeeded(
  { seed, running }: KnownGuest,
  plan: SeedPlan | undefined,
  hasSeed: boolean,
): KnownGuest['seed'] {
  if (!plan) return hasSeed ? { ...seed, isDue: undefined } : { isUnbooted: seed.isUnbooted };
  if (plan.reason !== 'altered') return { ...seed, foreign: undefined, isMissing: undefined };
  return {
    isUnbooted: seed.isUnbooted,
    isPending: (plan.runsAgain && running !== undefined) || undefined,
    keepsHostKeys: plan.keepsHostKeys || undefined,
  };
}
