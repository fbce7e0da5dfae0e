import { choice, name, setOf } from '../../schema/codecs.ts';
import { group, option } from '../../schema/field.ts';
import { cloneOptions, inheritanceFields, policyFields } from '../policy-fields.ts';

const { rebuild_on: rebuildOn, ...sharedFields } = policyFields;

/** The options that `steady_container` takes. */
export const containerPolicyFields = {
  ...sharedFields,
  replace_on: option(
    setOf(choice('clone', 'image', 'ssh_keys', 'password')),
    'Inputs whose change replaces the container, with all the volumes that it owns. No other edit does.',
  ),
  clone: group(
    'Copy another container instead of `image`. The copy inherits what the configuration does not mention.',
    {
      container: option(name, 'The template or container, by name or id.', { required: true }),
      ...cloneOptions,
    },
  ),
  ...inheritanceFields,
};

/** Proxmox VE cannot unpack an image into a container that exists, so `rebuild_on` stays empty. */
export const allContainerPolicyFields = { ...containerPolicyFields, rebuild_on: rebuildOn };
