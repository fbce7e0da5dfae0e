import { type Properties, parseProperties, printProperties, specFor } from '../schema/spec.ts';
import { VM_OPTIONS } from '../schema/vm-options.ts';
import type { Config } from './state.ts';

export function isTemplate(config: Config): boolean {
  return config.template === '1';
}

export function parseOption(key: string, value: string | undefined): Properties {
  return parseProperties(VM_OPTIONS[key], value);
}

export function printOption(key: string, properties: Properties): string {
  return printProperties(VM_OPTIONS[key], properties);
}

/** The entries such as `net0` and `net1`, in the order of their numbers. */
export function devicesOf(config: Config, prefix: string): [string, Properties][] {
  return Object.keys(config)
    .filter((key) => key.startsWith(prefix) && /^\d+$/.test(key.slice(prefix.length)))
    .sort((a, b) => Number(a.slice(prefix.length)) - Number(b.slice(prefix.length)))
    .map((key) => [key, parseOption(key, config[key])]);
}

/** What writing a section to the file and reading it back does to it. */
export function tidy(section: Config, isContainer = false): Config {
  for (const [key, value] of Object.entries(section)) {
    const type = specFor(VM_OPTIONS, key)?.type;
    if (key === 'description') section[key] = isContainer ? value.replace(/\n+$/, '') : value.trimEnd();
    else section[key] = type === 'integer' ? String(Number(value)) : value.trim() || ' ';
  }
  return section;
}

/** A value as the API gives it. */
export function shownValue(key: string, value: string): string | number {
  if (key === 'cipassword') return '**********';
  const type = key === 'snaptime' ? 'integer' : specFor(VM_OPTIONS, key)?.type;
  return type === 'integer' || type === 'boolean' ? Number(value) : value;
}

export function shownConfig(config: Config): Record<string, string | number> {
  return Object.fromEntries(Object.entries(config).map(([key, value]) => [key, shownValue(key, value)]));
}

export function memoryOf(memory: string | undefined): number {
  return Number(parseOption('memory', memory).current ?? 512);
}

export function maxCpusOf(config: Config): number {
  return Number(config.sockets ?? 1) * Number(config.cores ?? 1);
}

export function agentEnabled(config: Config): boolean {
  return parseOption('agent', config.agent).enabled === '1';
}
