// Which VM another provider's state stands for. The rest of that state is never trusted: the VM itself is read.

import { lookUpGuest } from '../../lifecycle/sources.ts';
import type { Driver, Observed } from '../../platforms/driver.ts';
import type { Task } from '../../platforms/task.ts';
import { inputAt } from '../../schema/inputs.ts';
import { listInWords } from '../../schema/problem.ts';
import type { PlatformName } from '../../schema/provider-fields.ts';

export interface Handover {
  readonly platform: PlatformName;
  /** As `Driver.find` takes it. */
  readonly reference: string;
  /** These tell the VM from a stranger on a recycled id. Empty where the state does not have them. */
  readonly name: string;
  readonly uuid: string;
}

type Text = (...path: string[]) => string;

interface OtherProvider {
  readonly platform: PlatformName;
  identify(text: Text): { readonly reference: string; readonly uuid: string };
}

/** bpg's `id` is the VMID, as text or as a number. Telmate's is `node/qemu/VMID`. */
const proxmox: OtherProvider = {
  platform: 'proxmox',
  identify: (text) => ({ reference: /(?:^|\/)(\d+)$/.exec(text('id'))?.[1] ?? '', uuid: text('smbios', '0', 'uuid') }),
};

const OTHER_PROVIDERS: Readonly<Record<string, OtherProvider>> = {
  proxmox_virtual_environment_vm: proxmox,
  proxmox_virtual_environment_vm2: proxmox,
  proxmox_virtual_environment_cloned_vm: proxmox,
  proxmox_vm: proxmox,
  proxmox_cloned_vm: proxmox,
  proxmox_vm_qemu: proxmox,
  libvirt_domain: {
    platform: 'libvirt',
    // Up to 0.8 `id` is the UUID. From 0.9 it is the number of the current run, and `uuid` is new.
    identify(text) {
      const uuid = text('uuid') || (text('id').includes('-') ? text('id') : '');
      return { reference: uuid, uuid };
    },
  },
  vsphere_virtual_machine: {
    platform: 'vsphere',
    // `id` is the BIOS UUID, which copies of a VM can share.
    identify: (text) => ({ reference: text('moid') || text('id'), uuid: '' }),
  },
};

export const OTHER_PROVIDER_TYPES: readonly string[] = Object.keys(OTHER_PROVIDERS);

export function handoverOf(type: string, state: unknown): Handover {
  const other = OTHER_PROVIDER_TYPES.includes(type) ? OTHER_PROVIDERS[type] : undefined;
  if (!other) {
    const types = listInWords(['steady_vm', 'steady_cloned_vm', ...OTHER_PROVIDER_TYPES], 'or');
    throw new Error(`A VM can be moved from ${types}, but not from ${type}. Use an import block instead.`);
  }
  const text: Text = (...path) => String(inputAt(state, path) ?? '');
  const { reference, uuid } = other.identify(text);
  if (reference === '') throw new Error(`The state of this ${type} has no id of a VM. Use an import block instead.`);
  return { platform: other.platform, reference, name: text('name'), uuid: uuid.toLowerCase() };
}

/** A VM that is not there is an error, not a deletion: a new provider block may simply point at the wrong place. */
export async function findHandedOver(driver: Driver, handover: Handover, task: Task): Promise<Observed> {
  const { reference, name, uuid } = handover;
  const observed = await lookUpGuest(driver.vms, reference, task);
  if (!observed) {
    throw new Error(
      `The old state names VM ${reference}, which is not there. Check where the provider connects to. ` +
        'If the VM is gone, forget it with "state rm" under its old address.',
    );
  }
  const nameNow = observed.stored.vm.name ?? '';
  if (uuid ? observed.uuid === uuid : name === '' || nameNow === '' || name === nameNow) return observed;
  const [was, is] = uuid ? [`the UUID ${uuid}`, observed.uuid || 'none'] : [`the name "${name}"`, `"${nameNow}"`];
  throw new Error(
    `The old state gives VM ${reference} ${was}, but it has ${is}, so it may be another VM on the same id. ` +
      'If it is the right one, run "apply -refresh-only" with the old provider first, or import it.',
  );
}
