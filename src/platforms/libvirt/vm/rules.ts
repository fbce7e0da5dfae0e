import type { Difference } from '../../../guests/change.ts';
import { vmKind } from '../../../guests/vm/kind.ts';
import type { VmSpec } from '../../../guests/vm/spec.ts';
import type { Problem } from '../../../schema/problem.ts';
import type { DriverRules } from '../../shared/field-rules.ts';
import { IGNITION_SLOT } from './domain/ignition.ts';
import { isQ35 } from './domain/placement.ts';
import { diskRules } from './fields/disks.ts';
import { pciRules, serialRules, usbRules } from './fields/host-devices.ts';
import { nicRules } from './fields/nics.ts';
import { checkMountTags, folderRules } from './fields/shared-folders.ts';
import type { DomainFacts } from './fields/types.ts';
import { vmFields } from './fields/vm.ts';
import { namesVolume, resemblesCopy, succeedsVolume } from './layers.ts';

/** Far from the slots that people declare. On SCSI, because cloud kernels often lack SATA. */
const SEED_SLOTS = Array.from({ length: 31 }, (_, index) => `scsi${30 - index}`);

export const rules: DriverRules<'libvirt', DomainFacts> = {
  platform: 'libvirt',
  kind: vmKind,
  copiesStoppedOnly: ['clone', 'disk'],
  judgedWithSource: /^libvirt\.xml/,
  vm: vmFields,
  devices: {
    disks: diskRules,
    nics: nicRules,
    serials: serialRules,
    pci: pciRules,
    usb: usbRules,
    shared_folders: folderRules,
  },
  laterFields: [
    'vm.cloud_init.meta_data',
    'vm.cloud_init.format',
    'vm.combustion',
    'nics.lease',
    'nics.macvtap',
    'shared_folders',
    'vm.arch',
    `disks.${IGNITION_SLOT}`,
  ],
  seedSlot: (taken) => SEED_SLOTS.find((slot) => !taken.includes(slot)),
  namesVolume,
  succeedsVolume,
  resemblesCopy,
  check: ({ differences, desired, stored, facts }) => [
    ...checkCompute(differences, desired, stored, facts),
    ...checkFirmware(differences, desired),
    ...checkMountTags(desired),
    ...differences.flatMap((difference) => checkDisk(difference, desired)),
  ],
};

function changes(differences: readonly Difference[], ...keys: string[]): boolean {
  return differences.some((each) => each.part === 'vm' && each.action === 'set' && keys.includes(each.key));
}

function checkCompute(
  differences: readonly Difference[],
  { vm }: VmSpec,
  stored: VmSpec | undefined,
  facts: DomainFacts | undefined,
): Problem[] {
  const problems: Problem[] = [];
  const ceiling = Math.max(vm.cpus, vm.max_cpus);
  if (changes(differences, 'cpus', 'max_cpus', 'cpu_sockets') && ceiling % vm.cpu_sockets !== 0) {
    const message = `${ceiling} CPUs do not divide over ${vm.cpu_sockets} sockets. Write a number that divides ${ceiling}.`;
    problems.push({ path: ['cpu_sockets'], message });
  }
  if (stored && facts?.hasSeveralNumaCells) {
    const message =
      'The VM has several NUMA cells, and Steady cannot tell how to spread this over them. Change it with virsh edit.';
    if (ceiling !== Math.max(stored.vm.cpus, stored.vm.max_cpus)) problems.push({ path: ['cpus'], message });
    if (changes(differences, 'memory')) problems.push({ path: ['memory'], message });
  }
  return problems;
}

function checkFirmware(differences: readonly Difference[], { vm }: VmSpec): Problem[] {
  if (!vm.secure_boot || !changes(differences, 'secure_boot', 'firmware', 'libvirt.machine')) return [];
  if (vm.firmware !== 'efi')
    return [{ path: ['firmware'], message: 'Secure boot needs EFI. Write "efi", or set secure_boot = false.' }];
  if (vm.arch === 'aarch64')
    return [{ path: ['secure_boot'], message: 'libvirt has secure boot only on x86_64. Remove this.' }];
  if (isQ35(vm['libvirt.machine'])) return [];
  return [{ path: ['secure_boot'], message: 'Secure boot needs a q35 machine. Set libvirt.machine = "q35".' }];
}

function checkDisk(difference: Difference, { disks }: VmSpec): Problem[] {
  const { part, action, slot } = difference;
  const disk = part === 'disks' && action !== 'remove' ? disks[slot] : undefined;
  const isWritten = (key: string): boolean =>
    difference.action === 'add' || (difference.action === 'set' && difference.key === key);
  if (disk?.format === 'vmdk' && isWritten('format')) {
    return [{ path: ['disks', slot, 'format'], message: 'libvirt makes raw and qcow2 volumes. Write "qcow2".' }];
  }
  if (isWritten('device') && /^(?!iscsi:|rbd:)\w+:\/\//.test(disk?.device ?? '')) {
    return [
      {
        path: ['disks', slot, 'device'],
        message: 'Of network disks, Steady adds only iSCSI and RBD. Write an "iscsi://" or "rbd://" URL.',
      },
    ];
  }
  return [];
}
