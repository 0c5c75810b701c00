import { resourceServices } from '../lib/aws/custom-resource.ts';
import { iamRoles } from '../lib/aws/iam-roles.ts';
import type { ResourceEvent } from '../lib/custom-resources/response.ts';
import { onServiceRoleEvent, type ServiceRoleProperties } from '../lib/custom-resources/service-role.ts';

export function handler(event: ResourceEvent<ServiceRoleProperties>): Promise<void> {
  return onServiceRoleEvent(event, { ...resourceServices(), roles: iamRoles() });
}
