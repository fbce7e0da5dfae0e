import type { Difference } from '../../../guests/change.ts';
import type { Spec } from '../../../guests/vm/spec.ts';
import type { Problem } from '../../../schema/problem.ts';
import { formatSize } from '../../../schema/units.ts';
import type { DriverRules } from '../../shared/field-rules.ts';
import { namesVolume, ownerOf, storageOf } from '../volumes/names.ts';
import type { ProxmoxFacts } from './facts.ts';
import { isPluggableSize, pluggableSizes } from './fields/compute.ts';
import { diskRules, seedSlot } from './fields/disks.ts';
import { needsSeedIso } from './fields/first-boot.ts';
import { pciRules, serialRules, usbRules } from './fields/host-devices.ts';
import { nativeRules } from './fields/native.ts';
import { nicRules } from './fields/nics.ts';
import { vmRules } from './fields/vm.ts';

export const rules: DriverRules<'proxmox', ProxmoxFacts> = {
  platform: 'proxmox',
  vm: vmRules,
  devices: {
    disks: diskRules,
    nics: nicRules,
    serials: serialRules,
    pci: pciRules,
    usb: usbRules,
    'proxmox.config': nativeRules,
  },
  seedSlot,
  namesVolume,
  // Moves, migrations and conversion to a template rename a volume. A disk that was only swapped for another stays
  // behind as unused, beside its replacement; after a move, what stays behind is on another storage.
  succeedsVolume: (recorded, volume, facts) =>
    ownerOf(recorded) === ownerOf(volume) &&
    (!facts.unusedVolumes?.includes(recorded) || storageOf(recorded) !== storageOf(volume)),
  check: ({ differences, desired, stored }) => [
    ...checkMemoryHotplug(differences, desired),
    ...(stored?.vm.template ? differences.flatMap(checkTemplateChange) : []),
    ...checkSnippets(differences, desired),
  ],
};

function touches(differences: readonly Difference[], ...attributes: string[]): boolean {
  return differences.some(({ path }) => attributes.includes(path[0] ?? ''));
}

/** Proxmox would round such a size on a running VM, and refuse to start a stopped one. */
function checkMemoryHotplug(differences: readonly Difference[], desired: Spec): Problem[] {
  const { memory, max_memory: ceiling } = desired.vm;
  if (ceiling <= memory || !touches(differences, 'memory', 'max_memory')) return [];
  const numa = Object.keys(desired['proxmox.config']).find((key) => /^numa\d+$/.test(key));
  if (numa) {
    const message = `Memory hot-plug lays out NUMA by itself. Remove max_memory, or the native key ${numa}.`;
    return [{ path: ['max_memory'], message }];
  }
  if (isPluggableSize(memory)) return [];
  const sizes = [...new Set(Object.values(pluggableSizes(memory)))].map((size) => `"${formatSize(size)}"`).join(' or ');
  const message = `With max_memory, Proxmox VE builds memory from 1GiB and fixed modules. Write ${sizes}, or set max_memory = "0GiB".`;
  return [{ path: ['memory'], message }];
}

function checkTemplateChange(difference: Difference): Problem[] {
  const { path } = difference;
  if (difference.action !== 'set') return [];
  if (difference.key === 'template') {
    return [{ path, message: 'Proxmox VE cannot turn a template back into a VM. Keep template = true, and clone it.' }];
  }
  if (difference.key !== 'size') return [];
  return [
    {
      path,
      message: "A template's disks are read-only. Grow the disk in its clones, or make a new template with -replace.",
    },
  ];
}

/** `cicustom` makes Proxmox ignore its own cloud-init keys, without a word. */
function checkSnippets(differences: readonly Difference[], desired: Spec): Problem[] {
  const snippets = desired['proxmox.config'].cicustom?.value ?? '';
  const overrides = (kind: string, pattern: RegExp): Difference | undefined =>
    snippets.includes(`${kind}=`) ? differences.find(({ path }) => pattern.test(path.join('.'))) : undefined;
  const ignored =
    overrides('user', /^cloud_init\.(user|password|ssh_keys)$/) ??
    overrides('network', /\.ipv[46]\.|^cloud_init\.dns_/);
  if (!ignored || needsSeedIso(desired)) return [];
  return [
    {
      path: ignored.path,
      warning: true,
      message: `This will not reach the guest, since the VM has cicustom = "${snippets}".`,
    },
  ];
}
