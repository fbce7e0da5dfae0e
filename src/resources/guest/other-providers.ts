// Which guest another provider's state stands for. The rest of that state is never trusted: the guest itself is read.

import type { GuestKind, GuestType } from '../../guests/kind.ts';
import { lookUpGuest } from '../../lifecycle/sources.ts';
import type { GuestDriver, Observed } from '../../platforms/driver.ts';
import type { Task } from '../../platforms/task.ts';
import { inputAt } from '../../schema/inputs.ts';
import { listInWords } from '../../schema/problem.ts';
import type { PlatformName } from '../../schema/provider-fields.ts';

export interface Handover {
  readonly platform: PlatformName;
  /** Unset in what an earlier release stored, which is a VM. */
  readonly type?: GuestType;
  /** As `Driver.find` takes it. */
  readonly reference: string;
  /** These tell the VM from a stranger on a recycled id. Empty where the state does not have them. */
  readonly name: string;
  readonly uuid: string;
}

type Text = (...path: string[]) => string;

interface OtherProvider {
  readonly platform: PlatformName;
  readonly type: GuestType;
  identify(text: Text): { readonly reference: string; readonly uuid: string; readonly name?: string };
}

/** bpg's `id` is the VMID, as text or as a number. Telmate's is `node/qemu/VMID`. */
const proxmox: OtherProvider = {
  platform: 'proxmox',
  type: 'vm',
  identify: (text) => ({ reference: /(?:^|\/)(\d+)$/.exec(text('id'))?.[1] ?? '', uuid: text('smbios', '0', 'uuid') }),
};

const proxmoxContainer: OtherProvider = {
  platform: 'proxmox',
  type: 'container',
  identify: (text) => ({
    ...proxmox.identify(text),
    name: text('initialization', '0', 'hostname') || text('hostname') || text('name'),
  }),
};

const OTHER_PROVIDERS: Readonly<Record<string, OtherProvider>> = {
  proxmox_virtual_environment_vm: proxmox,
  proxmox_virtual_environment_vm2: proxmox,
  proxmox_virtual_environment_cloned_vm: proxmox,
  proxmox_vm: proxmox,
  proxmox_cloned_vm: proxmox,
  proxmox_vm_qemu: proxmox,
  proxmox_virtual_environment_container: proxmoxContainer,
  proxmox_lxc: proxmoxContainer,
  proxmox_lxc_guest: proxmoxContainer,
  libvirt_domain: {
    platform: 'libvirt',
    type: 'vm',
    // Up to 0.8 `id` is the UUID. From 0.9 it is the number of the current run, and `uuid` is new.
    identify(text) {
      const uuid = text('uuid') || (text('id').includes('-') ? text('id') : '');
      return { reference: uuid, uuid };
    },
  },
  vsphere_virtual_machine: {
    platform: 'vsphere',
    type: 'vm',
    // `id` is the BIOS UUID, which copies of a VM can share.
    identify: (text) => ({ reference: text('moid') || text('id'), uuid: '' }),
  },
};

export const OTHER_PROVIDER_TYPES: readonly string[] = Object.keys(OTHER_PROVIDERS);

export const OWN_TYPES: Readonly<Record<GuestType, readonly string[]>> = {
  vm: ['steady_vm', 'steady_cloned_vm'],
  container: ['steady_container'],
};

/** With `kind`, only a guest of that kind will do. */
export function handoverOf(type: string, state: unknown, kind?: GuestKind): Handover {
  const fitting = OTHER_PROVIDER_TYPES.filter((each) => !kind || OTHER_PROVIDERS[each]?.type === kind.type);
  const other = fitting.includes(type) ? OTHER_PROVIDERS[type] : undefined;
  const noun = kind?.noun ?? 'guest';
  if (!other) {
    const types = listInWords([...(kind ? OWN_TYPES[kind.type] : []), ...fitting], 'or');
    throw new Error(`A ${noun} can be moved from ${types}, but not from ${type}. Use an import block instead.`);
  }
  const text: Text = (...path) => String(inputAt(state, path) ?? '');
  const { reference, uuid, name = text('name') } = other.identify(text);
  if (reference === '')
    throw new Error(`The state of this ${type} has no id of a ${noun}. Use an import block instead.`);
  return { platform: other.platform, type: other.type, reference, name, uuid: uuid.toLowerCase() };
}

/** A guest that is not there is an error, not a deletion: a new provider block may simply point at the wrong place. */
export async function findHandedOver(driver: GuestDriver, handover: Handover, task: Task): Promise<Observed> {
  const { reference, name, uuid } = handover;
  const noun = handover.type === 'container' ? 'container' : 'VM';
  const observed = await lookUpGuest(driver, reference, task);
  if (!observed) {
    throw new Error(
      `The old state names ${noun} ${reference}, which is not there. Check where the provider connects to. ` +
        `If the ${noun} is gone, forget it with "state rm" under its old address.`,
    );
  }
  const nameNow = observed.stored.vm.name ?? '';
  if (uuid ? observed.uuid === uuid : name === '' || nameNow === '' || name === nameNow) return observed;
  const [was, is] = uuid ? [`the UUID ${uuid}`, observed.uuid || 'none'] : [`the name "${name}"`, `"${nameNow}"`];
  throw new Error(
    `The old state gives ${noun} ${reference} ${was}, but it has ${is}, so it may be another ${noun} on the same id. ` +
      'If it is the right one, run "apply -refresh-only" with the old provider first, or import it.',
  );
}
