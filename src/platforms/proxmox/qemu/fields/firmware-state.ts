// Where the EFI variables and the TPM's state are kept. Unless that is declared, they follow the disks.

import type { VmSpec } from '../../../../guests/vm/spec.ts';
import type { FieldRule } from '../../../shared/field-rules.ts';
import type { GuestSource } from '../../guest/fields.ts';
import type { Access } from '../../guest/privileges.ts';
import type { Properties } from '../../properties.ts';
import { formatOf, storageOf, volumeAt } from '../../volumes/names.ts';
import type { ProxmoxFacts } from '../facts.ts';

export const FIRMWARE_STATES = { efi: 'efidisk0', tpm: 'tpmstate0' } as const;
export type FirmwareState = keyof typeof FIRMWARE_STATES;

/** Each is empty unless it is declared. */
export function declaredPlace(state: FirmwareState, { vm }: VmSpec): { storage: string; format: '' | 'raw' | 'qcow2' } {
  return { storage: vm[`proxmox.${state}_storage`], format: vm[`proxmox.${state}_format`] };
}

function rule<T extends string>(
  state: FirmwareState,
  partOf: (volume: string) => string,
): FieldRule<T, ProxmoxFacts, GuestSource, Properties> & Access {
  return {
    keys: [],
    needs: ['VM.Config.Disk'],
    read({ config }) {
      const volume = volumeAt(config, FIRMWARE_STATES[state]);
      return (volume && partOf(volume)) as T;
    },
    write: null,
    onlyIfDeclared: true,
    same: (wanted) => wanted === '',
    check(value, { desired: { vm } }) {
      if (!value || (state === 'efi' ? vm.firmware === 'efi' : vm.tpm)) return undefined;
      return `Set ${state === 'efi' ? 'firmware = "efi"' : 'tpm = true'}, or remove this.`;
    },
    impact: state === 'efi' ? 'live' : 'offline',
  };
}

export const firmwareStateRules = {
  'proxmox.efi_storage': rule<string>('efi', storageOf),
  'proxmox.efi_format': rule<'' | 'raw' | 'qcow2'>('efi', formatOf),
  'proxmox.tpm_storage': rule<string>('tpm', storageOf),
  'proxmox.tpm_format': rule<'' | 'raw' | 'qcow2'>('tpm', formatOf),
};
