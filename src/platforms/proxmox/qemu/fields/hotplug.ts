// The `hotplug` key, which several settings share.

import { listOf } from '../../../shared/rows.ts';
import type { Properties } from '../../properties.ts';

const DEFAULT = ['disk', 'network', 'usb'];

/** Features that only a start can turn on or off. */
export const COMPUTE_FEATURES: readonly string[] = ['cpu', 'memory'];

function parse(text: string): string[] {
  return text === '1' ? DEFAULT : listOf(text === '0' ? '' : text).sort();
}

export function hotplugOf(config: Properties): string[] {
  return parse(config.text('hotplug', '1'));
}

export function setHotplug(config: Properties, features: readonly string[]): void {
  const wanted = [...new Set(features)].sort().join(',');
  const alike = [config, config.inEffect].find((each) => each && hotplugOf(each).join(',') === wanted);
  config.put('hotplug', alike ? alike.get('hotplug') : wanted || '0', alike ? undefined : DEFAULT.join(','));
}

export function switchHotplug(config: Properties, feature: string, isOn: boolean): void {
  const others = hotplugOf(config).filter((each) => each !== feature);
  setHotplug(config, isOn ? [...others, feature] : others);
}
