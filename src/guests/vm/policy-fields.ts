import { choice, name, setOf } from '../../schema/codecs.ts';
import { group, option } from '../../schema/field.ts';
import { cloneOptions, inheritanceFields, policyFields } from '../policy-fields.ts';

export const vmPolicyFields = {
  ...policyFields,
  replace_on: option(
    setOf(choice('clone', 'image', 'copy_of', 'cloud_init', 'ignition', 'combustion')),
    'Inputs whose change replaces the VM, with all the disks that it owns. No other edit does.',
  ),
  rebuild_on: option(
    setOf(choice('clone', 'image', 'copy_of')),
    'Inputs whose change swaps in a new disk and deletes the old one. The VM keeps its identity and its other disks.',
  ),
};

export const clonedVmPolicyFields = {
  ...vmPolicyFields,
  clone: group('The source. A new VM needs one. An edit counts only under `rebuild_on` or `replace_on`.', {
    vm: option(name, 'The template or VM, by name or id.', { required: true }),
    ...cloneOptions,
  }),
  ...inheritanceFields,
};
