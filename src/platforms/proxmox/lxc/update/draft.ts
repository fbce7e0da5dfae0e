// From changes to the keys that express them. Pure.

import type { Difference } from '../../../../guests/change.ts';
import type { ContainerSpec } from '../../../../guests/container/spec.ts';
import { SELF } from '../../../../guests/spec.ts';
import { writeFields } from '../../../shared/field-rules.ts';
import type { Properties } from '../../properties.ts';
import { deviceFields } from '../fields/devices.ts';
import { mountFields } from '../fields/mounts.ts';
import { environmentFields, nativeFields, setVariable } from '../fields/native.ts';
import { nicFields } from '../fields/nics.ts';
import { settingRules } from '../fields/settings.ts';

/** Writes into `draft` all that takes no more than setting keys. Mounts are added and removed elsewhere. */
export function draftSettings(draft: Properties, changes: readonly Difference[], desired: ContainerSpec): Properties {
  const update = { changes, desired };
  writeFields(settingRules, draft, SELF, update);
  for (const change of changes) {
    const { part, slot, action } = change;
    const entry = { key: slot, config: draft };
    if (part === 'mounts') {
      if (action === 'set') draft.edit(slot, 'file', (options) => writeFields(mountFields, options, change, update));
    } else if (action === 'remove') {
      if (part === 'environment') setVariable(entry, undefined);
      else draft.put(slot, undefined);
    } else if (part === 'nics') {
      draft.edit(slot, '', (nic) => {
        writeFields(nicFields, nic, change, update);
        // An application's image has nothing that would set up its network.
        if (action === 'add' && draft.text('entrypoint', '/sbin/init') !== '/sbin/init') nic.put('host-managed', true);
      });
    } else if (part === 'devices')
      draft.edit(slot, 'path', (device) => writeFields(deviceFields, device, change, update));
    else if (part === 'environment') writeFields(environmentFields, entry, change, update);
    else if (part === 'proxmox.config') writeFields(nativeFields, entry, change, update);
  }
  return draft;
}
