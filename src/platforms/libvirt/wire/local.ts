/** The local daemon's socket: modular (`virtqemud`) or monolithic (`libvirtd`), system or session. */
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { connect, type Socket } from 'node:net';
import { homedir } from 'node:os';
import { delimiter, join } from 'node:path';
import { poll } from '../../shared/waiting.ts';
import type { Target } from './uri.ts';

export const SYSTEM_SOCKET_FOLDER = '/var/run/libvirt';
const DAEMON_FOLDERS = ['/usr/sbin', '/usr/local/sbin', '/opt/homebrew/sbin'];
/** As libvirt's own client starts it. The daemon stays for as long as it has clients or running guests. */
const DAEMON_ARGUMENTS = ['--timeout=120'];
const START_TIMEOUT_MS = 20_000;

export async function dialLocal(target: Target): Promise<Socket> {
  // Root has no session daemon: libvirt gives it the system one.
  const session = target.session && process.geteuid?.() !== 0;
  const daemons = daemonsFor(target);
  const folder = session ? sessionSocketFolder() : SYSTEM_SOCKET_FOLDER;
  const { socket: named } = target.parameters;
  const paths = named ? [named] : daemons.map(({ socket }) => join(folder, socket));

  let socket = await firstListening(paths);
  if (!socket && session && !named && process.env.LIBVIRT_AUTOSTART !== '0') {
    await startSessionDaemon(daemons.map(({ program }) => program));
    const ask = async (elapsedMs: number): Promise<Socket | false | undefined> =>
      (await firstListening(paths)) ?? (elapsedMs < START_TIMEOUT_MS ? undefined : false);
    socket = (await poll(ask)) || undefined;
  }
  if (!socket) throw new Error(`no daemon is listening on ${paths.join(' or ')}. Start libvirtd or virtqemud`);
  return socket;
}

function daemonsFor({ driver, parameters }: Target): { program: string; socket: string }[] {
  const modular = { program: `virt${driver}d`, socket: `virt${driver}d-sock` };
  const monolithic = { program: 'libvirtd', socket: 'libvirt-sock' };
  if (parameters.mode === 'direct') return [modular];
  return parameters.mode === 'legacy' ? [monolithic] : [modular, monolithic];
}

function sessionSocketFolder(): string {
  const { XDG_RUNTIME_DIR, XDG_CACHE_HOME } = process.env;
  return join(XDG_RUNTIME_DIR || XDG_CACHE_HOME || join(homedir(), '.cache'), 'libvirt');
}

async function firstListening(paths: readonly string[]): Promise<Socket | undefined> {
  for (const path of paths) {
    const socket = connect({ path });
    try {
      await once(socket, 'connect');
      return socket;
    } catch (error) {
      const { code } = error as NodeJS.ErrnoException;
      if (code === 'EACCES') {
        throw new Error(`no permission to use ${path}. Add your user to the group "libvirt", or use qemu:///session`);
      }
      if (code !== 'ENOENT' && code !== 'ECONNREFUSED') throw error;
    }
  }
  return undefined;
}

/** Two starts at once are harmless: the second daemon finds the first one's pid file, and exits. */
async function startSessionDaemon(programs: readonly string[]): Promise<void> {
  const folders = [...DAEMON_FOLDERS, ...(process.env.PATH ?? '').split(delimiter).filter(Boolean)];
  const installed = programs.flatMap((program) => folders.map((folder) => join(folder, program))).find(existsSync);
  const path = process.env.VIRTD_PATH ?? process.env.LIBVIRTD_PATH ?? installed;
  if (!path) throw new Error(`the session daemon is not running, and ${programs.join(' or ')} is not installed`);
  // The daemon outlives us, so it gets none of the credentials in our environment.
  const inherited = Object.entries(process.env).filter(([name]) =>
    /^(PATH|HOME|USER|LOGNAME|TMPDIR|XDG_\w+)$/.test(name),
  );
  const env = Object.fromEntries(inherited);
  const daemon = spawn(path, DAEMON_ARGUMENTS, { detached: true, stdio: 'ignore', cwd: '/', env });
  await once(daemon, 'spawn');
  daemon.unref();
}
