// Proxmox answers nearly every failure with status 500 or a failed task, so only the text tells them apart.

import { HttpsError } from '../../shared/https-error.ts';

/** A refusal by the API, or with status 0 a task that failed. */
export class ApiError extends Error {
  override readonly name = 'ApiError';

  constructor(
    readonly status: number,
    /** Proxmox's own words. */
    readonly detail: string,
    subject: string,
    advice = '',
  ) {
    super(`Proxmox VE: ${detail.replace(/\.$/, '')} (${subject}).${advice ? ` ${advice}` : ''}`);
  }
}

export function adviceFor(status: number, detail: string): string {
  if (status === 401) return "Check the provider's credentials, and that they have not expired.";
  if (status === 403) return 'Grant that privilege. A token with privilege separation needs it as well as its user.';
  if (status === 595) return 'The node cannot be reached from the one that endpoint names.';
  if (/only root can/i.test(detail))
    return "This needs username root@pam with its password: root's tokens are not root.";
  return '';
}

export function says(error: unknown, pattern: RegExp): boolean {
  return error instanceof ApiError && pattern.test(error.detail);
}

export function hasStatus(error: unknown, ...statuses: number[]): boolean {
  return error instanceof ApiError && statuses.includes(error.status);
}

/** The request certainly did not reach the node that it was for. */
export function neverArrived(error: unknown): boolean {
  return hasStatus(error, 595) || (error instanceof HttpsError && error.failure === 'connect');
}

/** The reply was lost, so the request may have taken effect, or may yet. */
export function mayHaveRun(error: unknown): boolean {
  if (error instanceof HttpsError) return error.failure === 'broken' || error.failure === 'timeout';
  return hasStatus(error, 502, 503, 504, 596, 597, 598, 599) || says(error, /^Internal Server Error$/i);
}

export function isUnreachable(error: unknown): boolean {
  return neverArrived(error) || mayHaveRun(error);
}

/** The work did not start, or was undone, because something else held a lock. Hibernation never ends by itself. */
export function isLocked(error: unknown): boolean {
  const busy = /can't lock file .* got timeout|got lock request timeout|(VM|CT) is locked \((?!suspended)/;
  return says(error, busy) && !says(error, /unable to apply pending|hotplug problem/);
}

/** pvedaemon loses a worker when another one ends just as it forks. It kills that worker before any work begins. */
export function lostItsWorker(error: unknown): boolean {
  return hasStatus(error, 500) && says(error, /worker upid.* start worker failed/);
}

/** The VM is not on the node that was asked. It may well be on another. */
export const NOT_ON_NODE = /Configuration file '.*' does not exist|unable to find configuration file/;

export const NO_VOLUME = /does not exist|no such|failed to find/i;

export const STALE_DIGEST = /checksum mismatch \(file change|detected modified configuration/;

/** For `.catch`: what the user may not read counts as unknown. */
export function unlessForbidden(error: unknown): undefined {
  if (!hasStatus(error, 403)) throw error;
}
