// Creates Auto Scaling's service-linked role if the account has none, so that the policy's permission can name it.
import { sleep } from '../core/clock.ts';
import { SECOND } from '../core/timing.ts';
import { answer, type ResourceEvent, type ResourceServices, retryAnyError } from './response.ts';

export const SCALING_SERVICE = 'autoscaling.amazonaws.com';

export function serviceRoleName(suffix: string | undefined): string {
  return `AWSServiceRoleForAutoScaling${suffix === undefined ? '' : `_${suffix}`}`;
}

export interface ServiceRoleProperties {
  readonly Suffix?: string;
}

export interface Roles {
  exists(name: string): Promise<boolean>;
  createServiceLinked(service: string, suffix: string | undefined): Promise<void>;
}

/** IAM is eventually consistent, and Lambda refuses a permission for a role that it cannot see yet. */
const SPREADING_MS = 20 * SECOND;

/** The role is never deleted, since every group of the account may have come to use it. */
export function onServiceRoleEvent(
  event: ResourceEvent<ServiceRoleProperties>,
  services: ResourceServices & { readonly roles: Roles },
): Promise<void> {
  const { roles, clock } = services;
  const { Suffix } = event.ResourceProperties;
  const name = serviceRoleName(Suffix);
  return answer(event, name, services, async () => {
    if (event.RequestType === 'Delete') return 'done';
    let missing = false;
    // Of two fences that create the role at once, one fails, and finds it on its next try.
    await retryAnyError(services, async () => {
      if (await roles.exists(name)) return;
      missing = true;
      await roles.createServiceLinked(SCALING_SERVICE, Suffix);
    });
    if (missing) await sleep(clock, SPREADING_MS);
    return 'done';
  });
}
