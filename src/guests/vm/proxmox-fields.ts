import { choice, flag, line, matching, name, setOf } from '../../schema/codecs.ts';
import { group, setting, sticky } from '../../schema/field.ts';
import { proxmoxFields } from '../common-fields.ts';

export const proxmox = group('Settings for Proxmox VE. Other platforms ignore them.', {
  ...proxmoxFields,
  machine: setting(line, 'The machine type, such as `q35` or `q35,viommu=intel`.'),
  cpu_flags: setting(
    setOf(matching(/^[+-][\w.-]+$/, 'a flag such as "+aes" or "-pcid"')),
    'CPU flags to turn on or off, such as `+aes`.',
  ),
  numa: setting(flag, 'Show the guest a NUMA topology. `max_memory` does that whatever this says.'),
  hotplug: setting(
    setOf(choice('disk', 'network', 'usb', 'cloudinit')),
    'What may change while the VM runs. CPU and memory hot-plug follow `max_cpus` and `max_memory`.',
    { initial: ['disk', 'network', 'usb'] },
  ),
  scsi_controller: setting(
    choice('lsi', 'lsi53c810', 'megasas', 'pvscsi', 'virtio-scsi-pci', 'virtio-scsi-single'),
    'The SCSI controller.',
    { initial: 'virtio-scsi-single' },
  ),
  balloon: setting(flag, 'Give the VM a balloon device, which `min_memory` needs.', { initial: true }),
  efi_storage: setting(line, 'The storage of the EFI variables. Unset: that of the first disk.'),
  efi_format: setting(choice('', 'raw', 'qcow2'), 'Their format. Unset: what suits the storage.'),
  tpm_storage: setting(line, "The storage of the TPM's state. Unset: that of the first disk."),
  tpm_format: setting(choice('', 'raw', 'qcow2'), 'Its format. Unset: what suits the storage.'),
  os_type: sticky(name, "Proxmox's own guest type, such as `win10`, where `os` is not exact enough."),
  display: setting(line, 'The display, such as `std`, `qxl,memory=32` or `serial0`.'),
});

/** The `os` that an `os_type` stands for. */
export function osOf(type: string): 'linux' | 'windows' | 'other' {
  if (/^l2[46]$/.test(type)) return 'linux';
  return type.startsWith('w') ? 'windows' : 'other';
}
