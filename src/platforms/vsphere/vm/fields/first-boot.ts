// These are read from the notes and written with the seed, all at once.

import { notedList, notedText } from '../notes.ts';
import { seedDriveIn } from '../seed/cd.ts';
import { seedSlotOf } from '../seed/index.ts';
import type { VmRule, VmTable } from './table.ts';

function text(key: string): VmRule<string> {
  return { impact: 'live', read: ({ notes }) => notedText(notes, key), write: null };
}

function list(key: string): VmRule<readonly string[]> {
  return { impact: 'live', read: ({ notes }) => notedList(notes, key), write: null };
}

const secret: VmRule<string> = { impact: 'live', read: () => undefined, write: null };

export const firstBootFields = {
  'cloud_init.user': text('cloud_init.user'),
  'cloud_init.ssh_keys': list('cloud_init.ssh_keys'),
  'cloud_init.hostname': text('cloud_init.hostname'),
  'cloud_init.dns_servers': list('cloud_init.dns_servers'),
  'cloud_init.dns_domain': text('cloud_init.dns_domain'),
  'cloud_init.password': secret,
  'cloud_init.user_data': secret,
  'cloud_init.vendor_data': secret,
  'cloud_init.network_config': secret,
  'cloud_init.meta_data': secret,
  'cloud_init.format': {
    impact: 'live',
    read: ({ notes }) =>
      (['', 'nocloud', 'configdrive'] as const).find((each) => each === notedText(notes, 'cloud_init.format')),
    write: null,
  },
  ignition: secret,
  combustion: secret,
  'vsphere.seed_medium': {
    impact: 'live',
    read: (machine) => (seedDriveIn(machine.devices) ? 'cd' : seedSlotOf(machine) && 'guestinfo') || '',
    // It says nothing of a VM without a seed for cloud-init, and a config drive is always a CD.
    same: (_wanted, found, { desired: { vm } }) =>
      found === '' ||
      Boolean(vm.ignition || vm.combustion || vm['vsphere.customize.os']) ||
      vm['cloud_init.format'] === 'configdrive',
    write: null,
  },
  'vsphere.customize.os': {
    impact: 'live',
    read: ({ notes }) =>
      (['', 'linux', 'windows'] as const).find((os) => os === notedText(notes, 'vsphere.customize.os')),
    write: null,
  },
  'vsphere.customize.hostname': 'at creation',
  'vsphere.customize.domain': 'at creation',
  'vsphere.customize.dns_servers': 'at creation',
  'vsphere.customize.dns_suffixes': 'at creation',
  'vsphere.customize.time_zone': 'at creation',
  'vsphere.customize.script': 'at creation',
  'vsphere.customize.admin_password': 'at creation',
  'vsphere.customize.product_key': 'at creation',
  'vsphere.customize.full_name': 'at creation',
  'vsphere.customize.organization': 'at creation',
  'vsphere.customize.workgroup': 'at creation',
  'vsphere.customize.join_domain': 'at creation',
  'vsphere.customize.domain_user': 'at creation',
  'vsphere.customize.domain_password': 'at creation',
  'vsphere.customize.domain_ou': 'at creation',
  'vsphere.customize.run_once': 'at creation',
} satisfies Partial<VmTable>;
