import type { GuestKind, GuestType } from '../../guests/kind.ts';
import { reportProblems } from '../../lifecycle/diagnostics.ts';
import type { Session } from '../../lifecycle/session.ts';
import { READ_LIMIT } from '../../lifecycle/task.ts';
import type { Driver } from '../../platforms/driver.ts';
import type { VmSummary } from '../../platforms/objects.ts';
import type { Task } from '../../platforms/task.ts';
import type { Call, DataSource, ObjectValue } from '../../plugin/api.ts';
import type { Settings } from '../../schema/field.ts';
import { type Findings, readSettings } from '../../schema/inputs.ts';
import { inputAttributes, outputAttributes } from '../schema.ts';
import { guestListOutput, hostListOutputs, vmFilterFields } from './listing-fields.ts';

const compare = (a: string, b: string): number => Number(a > b) - Number(a < b);
const byName = (a: { name: string }, b: { name: string }): number => compare(a.name, b.name);

export type VmFilter = Partial<Settings<typeof vmFilterFields>>;

export function filterIn(config: ObjectValue, findings: Findings = { problems: [], unknown: [] }): VmFilter {
  return readSettings(vmFilterFields, config, findings);
}

export function validateFilter(config: ObjectValue, call: Call): void {
  const findings: Findings = { problems: [], unknown: [] };
  filterIn(config, findings);
  reportProblems(call, findings.problems);
}

function testFor({ name = '*', tags = [], host, template }: VmFilter): (vm: VmSummary) => boolean {
  const pattern = new RegExp(`^${name.replace(/[\\^$.+?()[\]{}|]/g, '\\$&').replace(/\*+/g, '.*')}$`, 's');
  return (vm) =>
    pattern.test(vm.name) &&
    tags.every((tag) => vm.tags.some((each) => each.toLowerCase() === tag.toLowerCase())) &&
    vm.host === (host ?? vm.host) &&
    vm.template === (template ?? vm.template);
}

/** The VMs that pass any of the filters, in order of name. */
export function selectVms(all: readonly VmSummary[], ...filters: readonly VmFilter[]): VmSummary[] {
  const tests = filters.map(testFor);
  return all.filter((vm) => tests.some((passes) => passes(vm))).sort((a, b) => byName(a, b) || compare(a.id, b.id));
}

export async function listGuests({ objects }: Driver, type: GuestType, task: Task): Promise<readonly VmSummary[]> {
  return (await (type === 'vm' ? objects.inventory.vms(task) : objects.inventory.containers?.(task))) ?? [];
}

export function guestsDataSource(session: Session, { noun, type }: GuestKind): DataSource {
  const list = `${type}s`;
  return {
    schema: {
      description: `The ${noun}s and templates that pass every filter given.`,
      attributes: { ...inputAttributes(vmFilterFields), ...outputAttributes({ [list]: guestListOutput }) },
    },
    validate: validateFilter,
    async read(config, call) {
      const all = await session.run(call, `${noun}s`, READ_LIMIT, (each) => listGuests(session.driver, type, each));
      const vms = selectVms(all, filterIn(config)).map(({ powerState, tags, ...vm }) => ({
        ...vm,
        tags: tags.toSorted(),
        power_state: powerState,
      }));
      return { ...config, [list]: vms };
    },
  };
}

export function hostsDataSource(session: Session): DataSource {
  return {
    schema: {
      description: 'The hosts, with their storages and networks.',
      attributes: outputAttributes(hostListOutputs),
    },
    async read(_, call) {
      const all = await session.run(call, 'hosts', READ_LIMIT, (each) => session.driver.objects.inventory.hosts(each));
      const hosts = all
        .toSorted(byName)
        .map((host) => ({ ...host, storages: host.storages.toSorted(byName), networks: host.networks.toSorted() }));
      return { hosts };
    },
  };
}
