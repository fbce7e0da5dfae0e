// Checks that need the platform. They add diagnostics, never planned values.

import { type Configuration, isUncertain } from '../guests/configuration.ts';
import type { VmRef } from '../guests/observation.ts';
import type { Driver, Observed, Task } from '../platforms/driver.ts';
import type { Plan } from '../reconcile/plan.ts';
import { certainProblems } from '../reconcile/unknown-inputs.ts';
import { listInWords, type Path, type Problem } from '../schema/problem.ts';
import { formatSize } from '../schema/units.ts';

export async function findSource(driver: Driver, name: string, path: Path, task: Task): Promise<Observed | Problem> {
  const found = await driver.find(name, task);
  const message = `There is no VM or template "${name}". Give the name or id of one that exists.`;
  return (found && (await driver.observe(found, task))) ?? { path, message, missing: { kind: 'vm', name } };
}

export async function lookUp(
  driver: Driver,
  vm: VmRef | undefined,
  configuration: Configuration,
  plan: Plan,
  task: Task,
  isUpcoming: (vmName: string) => boolean = () => false,
): Promise<Problem[]> {
  const proposal = { vm, differences: plan.changes, desired: plan.desired, policy: configuration.policy };
  const copies = plan.changes.flatMap(({ action, part, slot }) => {
    const source = action === 'add' && part === 'disks' ? plan.desired.disks[slot]?.['copy_of.vm'] : undefined;
    return source && !isUpcoming(source) && !isUncertain(configuration, ['disks', slot]) ? slot : [];
  });
  const found = await Promise.all([
    driver.inspect(proposal, task),
    ...copies.map((slot) => checkCopy(driver, plan, slot, task)),
  ]);
  return certainProblems(configuration, found.flat());
}

async function checkCopy(driver: Driver, plan: Plan, slot: string, task: Task): Promise<Problem[]> {
  const { 'copy_of.vm': name = '', 'copy_of.slot': sourceSlot = '', size = 0 } = plan.desired.disks[slot] ?? {};
  const source = await findSource(driver, name, ['disks', slot, 'copy_of', 'vm'], task);
  if ('message' in source) return [source];

  const volumes = Object.entries(source.stored.disks ?? {}).filter(([, disk]) => disk.kind === 'volume');
  const original = volumes.find(([each]) => each === sourceSlot)?.[1];
  if (!original) {
    const fix = volumes.length > 0 ? `Choose from ${listInWords(volumes.map(([each]) => each))}.` : 'Name another VM.';
    return [{ path: ['disks', slot, 'copy_of', 'slot'], message: `"${name}" has no disk in ${sourceSlot}. ${fix}` }];
  }
  if (size === 0 || size >= (original.size ?? 0)) return [];
  const least = formatSize(original.size ?? 0);
  return [
    {
      path: ['disks', slot, 'size'],
      message: `The source is ${least}, and disks never shrink. Write "${least}" or more.`,
    },
  ];
}
