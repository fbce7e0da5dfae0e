import { createHash } from 'node:crypto';
import type { ImpactRule } from '../../../../guests/rules.ts';
import type { VmDeviceRules, VmSituation } from '../../../../guests/vm/rules.ts';
import type { VmSpec } from '../../../../guests/vm/spec.ts';
import type { FieldRules } from '../../../shared/field-rules.ts';
import type { VsphereFacts } from '../facts.ts';
import type { Machine } from '../machine.ts';
import { NOTES_KEY, SEED_IS_OURS } from '../notes.ts';
import type { Reconfiguration } from '../reconfiguration.ts';
import { hasSeedContent, SEED_KEYS } from '../update/seed.ts';

/** vSphere and the guest's tools write these for themselves, so an import must not pin them. */
const SERVER_KEYS = [
  /^(nvram$|pciBridge\d|virtualHW\.|softPowerOff|cleanShutdown$|vmxstats\.filename$|vm\.genidX?$)/i,
  /^(migrate\.|vmotion\.checkpoint|vmotion\.svga|viv\.|sched\.swap\.derivedName|svga\.guestBackedPrimaryAware$)/i,
  /^(numa\.autosize\.(cookie|vcpu)|cpuid\.coresPerSocket\.cookie$|monitor\.phys_bits_used)/i,
  /^(vmware\.tools\.|toolsInstallManager\.|tools\.(deployPkg|capability)\.|guestOS\.detailed\.data$)/i,
  /^guestinfo\.(vmtools\.|appInfo$|detailed\.data$|ovfEnv$|gc\.status$)/i,
  /\.(pciSlotNumber|redo|sasWWID)$/i,
];

/** The server drops a key that repeats one of its typed fields, without a word. */
const TYPED_KEYS: Readonly<Record<string, string>> = {
  'disk.enableuuid': 'vsphere.disk_uuid',
  'vhv.enable': 'vsphere.nested_virtualization',
  'vcpu.hotadd': 'max_cpus',
  'mem.hotadd': 'max_memory',
  'cpuid.corespersocket': 'cpu_sockets',
  'uefi.secureboot.enabled': 'secure_boot',
  'bios.bootorder': 'boot_order',
  numvcpus: 'cpus',
  memsize: 'memory',
  displayname: 'name',
  annotation: 'description',
  firmware: 'firmware',
  guestos: 'vsphere.guest_id',
};

/** First-boot data and passwords, which may be another tool's. An encoding is of use only with its own payload. */
const SECRET_KEYS =
  /^guestinfo\.((meta|user|vendor)data|(ignition|coreos)\.config\.data|talos\.config)(\.encoding)?$|password|vnc\.key$/i;
const DIGEST = /^\(hidden, SHA-256 [0-9a-f]{64}\)$/;

/** Whatever is read ends up in private state. A digest is enough to tell whether a declared value still holds. */
function digestOf(value: string): string {
  return `(hidden, SHA-256 ${createHash('sha256').update(value).digest('hex')})`;
}

function isSame(wanted: string, found: string): boolean {
  // A value that is known by its digest alone cannot be put back, so the key stays as it is.
  if (DIGEST.test(wanted)) return true;
  // The server writes its truth values in capitals.
  const spellings = /^(true|false)$/i.test(wanted) ? [wanted, wanted.toUpperCase()] : [wanted];
  if (DIGEST.test(found)) return spellings.map(digestOf).includes(found);
  return spellings[1] === found.toUpperCase();
}

function isHidden(key: string): boolean {
  return key.startsWith(NOTES_KEY) || SERVER_KEYS.some((pattern) => pattern.test(key));
}

export function readExtraConfig({ extraConfig, notes }: Machine): Record<string, { value: string }> {
  const shown = [...extraConfig].filter(
    ([key]) =>
      !isHidden(key) &&
      !Object.hasOwn(TYPED_KEYS, key.toLowerCase()) &&
      !(notes?.[SEED_IS_OURS] && SEED_KEYS.includes(key)),
  );
  return Object.fromEntries(
    shown.map(([key, value]) => [key, { value: SECRET_KEYS.test(key) ? digestOf(value) : value }]),
  );
}

function checkSlot(key: string, desired: VmSpec): string | undefined {
  const lower = key.toLowerCase();
  if (Object.hasOwn(TYPED_KEYS, lower))
    return `vSphere has a field of its own for this. Set ${TYPED_KEYS[lower]} instead.`;
  if (isHidden(key)) return 'vSphere or Steady keeps this key for itself. Remove it.';
  if (SEED_KEYS.includes(key) && hasSeedContent(desired)) {
    return 'cloud_init, ignition and the addresses of NICs are delivered in this key. Use either those or the key.';
  }
  return undefined;
}

const impact: ImpactRule<VmSituation<VsphereFacts>> = {
  when: 'for `guestinfo.*`',
  live: ({ slot }) => /^guestinfo\./i.test(slot),
  otherwise: 'offline',
};

export const extraConfigFields: FieldRules<'vsphere.extra_config', 'vsphere', VsphereFacts, string, Reconfiguration> = {
  value: {
    impact,
    same: isSame,
    read: (value) => value,
    write: (edit, value, { slot }) => {
      if (!DIGEST.test(value)) edit.extraConfig.set(slot, value);
    },
  },
};

export const extraConfigRules = {
  add: impact,
  remove: impact,
  checkSlot,
  fields: extraConfigFields,
} satisfies VmDeviceRules<VsphereFacts>;
