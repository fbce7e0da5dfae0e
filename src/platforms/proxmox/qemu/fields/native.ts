// `proxmox.config`: the keys that no attribute stands for.

import { isStandIn } from '../../../../guests/secrets.ts';
import type { FamilyOn, VmSituation } from '../../../../guests/vm/rules.ts';
import type { Path } from '../../../../schema/problem.ts';
import type { FieldRules } from '../../../shared/field-rules.ts';
import { checkSpacing, isSameNativeValue, spelt } from '../../guest/native-values.ts';
import type { Privileges } from '../../guest/privileges.ts';
import type { Properties } from '../../properties.ts';
import { CLOUD_INIT_PRIVILEGES, type FamilyRules, type ProxmoxFacts } from '../facts.ts';
import { diskRules } from './disks.ts';
import { pciRules, serialRules, usbRules } from './host-devices.ts';
import { checkNativeValue } from './native-keys.ts';
import { nicRules } from './nics.ts';
import { vmRules } from './vm.ts';

export interface NativeKey {
  readonly key: string;
  readonly config: Properties;
}

/** The families of devices whose keys have attributes of their own. */
const modelledFamilies = { disks: diskRules, nics: nicRules, serials: serialRules, pci: pciRules, usb: usbRules };

function attributesOf(table: Readonly<Record<string, { readonly keys: readonly string[] }>>): Map<string, string> {
  return new Map(Object.entries(table).flatMap(([attribute, { keys }]) => keys.map((key) => [key, attribute])));
}

const [SETTINGS, FAMILIES] = [attributesOf(vmRules), attributesOf(modelledFamilies)];

/** What the keys without an attribute take. Proxmox is left to judge any other. */
const NATIVE_PRIVILEGES: readonly (readonly [RegExp, Privileges])[] = [
  [/^(cpulimit|cpuunits|numa\d+)$/, ['VM.Config.CPU']],
  [/^(shares|allow-ksm)$/, ['VM.Config.Memory']],
  [/^(acpi|kvm|smbios1|tablet|watchdog|audio0|rng0)$/, ['VM.Config.HWType']],
  [/^ci/, CLOUD_INIT_PRIVILEGES],
];

const ROOT_ONLY =
  /^(args|hookscript|affinity|arch|hugepages|keephugepages|ivshmem|spice_enhancements|amd-sev|intel-tdx|parallel\d+)$/;

/** Proxmox's own bookkeeping, and the parameters of a request that are no settings. */
const NOT_SETTINGS =
  /^(unused\d+|running.*|snap.*|digest|meta|lock|parent|vmstate|vmgenid|node|delete|revert|force|skiplock|background_delay|import-working-storage)$/;

/** The ways in which QEMU's command line carries data or credentials. */
const SECRET_IN_ARGS =
  /pass|secret|token|key|auth|chap|cookie|string=|data=|value=|serial=|-append|-fw_cfg|-smbios|:\/\/\S*[@?]/i;

const ALWAYS_LIVE =
  /^(hookscript|migrate_downtime|migrate_speed|shares|vmstatestorage|cpulimit|cpuunits|cicustom|citype|ciupgrade)$/;

function attributeFor(key: string): string | undefined {
  return SETTINGS.get(key) ?? FAMILIES.get(key.replace(/\d+$/, ''));
}

/** The input that a key of Proxmox's comes from. */
export function pathOfKey(key: string): Path {
  return attributeFor(key)?.split('.') ?? ['proxmox', 'config', key];
}

/** The UUID in `smbios1` is the VM's identity, so it is kept out of what the user reads and writes. */
function withoutUuid(smbios: string): string {
  return smbios.replace(/(^|,)uuid=[^,]*/, '').replace(/^,/, '');
}

export function nativeKeysIn(config: Properties): string[] {
  return config
    .keys(/^[a-z]/)
    .filter(
      (key) => !attributeFor(key) && !NOT_SETTINGS.test(key) && (key !== 'smbios1' || withoutUuid(config.text(key))),
    );
}

export function setNativeKey({ key, config }: NativeKey, value: string | undefined): void {
  const uuid = key === 'smbios1' ? config.inner(key, '').get('uuid') : undefined;
  if (uuid) config.put(key, [`uuid=${uuid}`, value].filter(Boolean).join(','));
  else config.put(key, value && spelt(value));
}

const impact = {
  when: 'for `cpulimit`, `cpuunits`, `shares`, `tablet`, `hookscript`, `vmstatestorage` and the `migrate_` and `ci` keys',
  live: ({ slot, running, desired }: VmSituation<ProxmoxFacts>) =>
    ALWAYS_LIVE.test(slot) ||
    (slot === 'tablet' && [running, desired].every(({ vm }) => vm['proxmox.hotplug'].includes('usb'))),
};

export const nativeFields = {
  value: {
    read: ({ key, config }) => (key === 'smbios1' ? withoutUuid(config.text(key)) : config.text(key)),
    // A former value that may be a secret was never recorded, so there is none to put back.
    write: (key, value) => setNativeKey(key, isStandIn(value) ? undefined : value),
    mayBeSecret: (value, key) => key === 'args' && SECRET_IN_ARGS.test(value),
    // Order counts only in `args`, which is a command line.
    same: (wanted, found, { slot }) => slot !== 'args' && isSameNativeValue(wanted, found),
    check(value, { slot }) {
      return slot === 'smbios1' && withoutUuid(value) !== value
        ? "The UUID is the VM's identity. Leave it out."
        : (checkSpacing(value) ?? checkNativeValue(slot, spelt(value)));
    },
    impact,
  },
} satisfies FieldRules<'proxmox.config', 'proxmox', ProxmoxFacts, NativeKey>;

const nativeRules = {
  fields: nativeFields,
  keys: [],
  needs: ({ slot }) => NATIVE_PRIVILEGES.find(([pattern]) => pattern.test(slot))?.[1] ?? [],
  isRootOnly: (key) => ROOT_ONLY.test(key),
  add: impact,
  remove: impact,
  checkSlot(key: string): string | undefined {
    const attribute = attributeFor(key);
    if (attribute) return `Steady manages this key. Set ${attribute} instead.`;
    return NOT_SETTINGS.test(key) ? 'Proxmox VE keeps this key for itself. Remove it.' : undefined;
  },
} satisfies FamilyRules;

export const families = { ...modelledFamilies, 'proxmox.config': nativeRules } satisfies Record<
  FamilyOn<'proxmox'>,
  FamilyRules
>;
