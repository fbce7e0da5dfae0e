// vCenter's own dry runs. Each judges the VM as it is now, so it is asked only where the rest of the plan cannot matter.

import { type Path, type Problem, pathText } from '../../../schema/problem.ts';
import { MiB } from '../../../schema/units.ts';
import type { VmProposal } from '../../vm-driver.ts';
import type { Client } from '../wire/client.ts';
import { type Data, dataAt, itemsAt, textAt } from '../wire/data.ts';
import { ignoring } from '../wire/fault.ts';
import type { Machine } from './machine.ts';
import type { Placement } from './placement.ts';
import { configSpec } from './reconfiguration.ts';

const PLACE = ['host', 'vsphere.resource_pool'];
const SIZE_FAULTS = [
  ['cpus', /^(NotEnough(Logical)?Cpus|NumVirtualCpus)/],
  ['memory', /^MemorySizeNotSupported/],
] as const;

/** A template has no pool, and a user may not see the host. */
export type Whereabouts = { readonly [K in keyof Placement]?: Placement[K] | undefined };

interface Objection {
  readonly kind: string;
  readonly text: string;
}

/** A server that will not run the check has found nothing. */
async function objectionsTo(client: Client, method: string, request: Data, signal: AbortSignal): Promise<Objection[]> {
  const checker = method === 'CheckRelocate_Task' ? 'vmProvisioningChecker' : 'vmCompatibilityChecker';
  const results = await client.tasks
    .run(method, await client.session.manager(checker, signal), request, { signal })
    .catch(
      ignoring('MethodNotFound', 'NotImplemented', 'NotSupported', 'NoPermission', 'InvalidArgument', 'InvalidState'),
    );
  return itemsAt({ results }, 'results')
    .flatMap((result) => itemsAt(result, 'error'))
    .map((error) => ({ kind: dataAt(error, 'fault')?.$type ?? '', text: textAt(error, 'localizedMessage') ?? '' }));
}

async function checkSize(
  client: Client,
  { desired: { vm } }: VmProposal,
  { host, pool }: Placement,
  signal: AbortSignal,
): Promise<Problem[]> {
  const version = vm['vsphere.hardware_version'];
  const spec = configSpec({
    name: vm.name,
    version: version ? `vmx-${version}` : undefined,
    numCPUs: vm.cpus,
    memoryMB: vm.memory / MiB,
  });
  const objections = await objectionsTo(client, 'CheckVmConfig_Task', { spec, host: host.ref, pool: pool.ref }, signal);
  return objections.flatMap(({ kind, text }) =>
    SIZE_FAULTS.filter(([, pattern]) => pattern.test(kind)).map(([key]) => ({
      path: [key],
      message: `vCenter refuses this on ${host.name}: ${text} Write less, or choose another host.`,
    })),
  );
}

export async function dryRun(
  client: Client,
  proposal: VmProposal,
  machine: Machine | undefined,
  placement: () => Promise<Whereabouts>,
  signal: AbortSignal,
): Promise<Problem[]> {
  const { differences, starts, shutsDown } = proposal;
  const changed = differences.map(({ path }) => pathText(path));
  const isResized = changed.includes('cpus') || changed.includes('memory');
  const onlyMoves = machine && !shutsDown && changed.length > 0 && changed.every((each) => PLACE.includes(each));
  const onlyStarts = machine && starts && !shutsDown && changed.length === 0;
  if (!(isResized || onlyMoves || onlyStarts) || !(await client.session.isVcenter(signal))) return [];
  const { host, pool } = await placement();
  if (!host || !pool) return [];
  if (!machine || isResized) return checkSize(client, proposal, { host, pool }, signal);

  const spec = { pool: pool.ref, host: host.ref };
  const [method, request, verb]: [string, Data, string] = onlyMoves
    ? ['CheckRelocate_Task', { vm: machine.ref, spec }, 'move']
    : ['CheckPowerOn_Task', { vm: machine.ref }, 'start'];
  const path: Path = differences[0]?.path ?? ['power'];
  const objections = await objectionsTo(client, method, request, signal);
  return objections.map(({ text }) => ({
    path,
    message: `vCenter would not ${verb} the VM: ${text} Put that right, or undo this edit.`,
  }));
}
