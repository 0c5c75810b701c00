import { CreateServiceLinkedRoleCommand, GetRoleCommand, IAMClient } from '@aws-sdk/client-iam';
import type { Roles } from '../custom-resources/service-role.ts';
import { call, doneUnless } from './call.ts';
import { connections } from './connections.ts';
import { REQUEST_TIMEOUT_MS } from './custom-resource.ts';

export function iamRoles(): Roles {
  const client = new IAMClient(connections());
  return {
    exists: (RoleName) =>
      call(`iam:GetRole on ${RoleName}`, REQUEST_TIMEOUT_MS, (options) =>
        doneUnless('NoSuchEntityException', client.send(new GetRoleCommand({ RoleName }), options)),
      ),

    async createServiceLinked(AWSServiceName, CustomSuffix) {
      const command = new CreateServiceLinkedRoleCommand({ AWSServiceName, CustomSuffix });
      await call('iam:CreateServiceLinkedRole', REQUEST_TIMEOUT_MS, (options) => client.send(command, options));
    },
  };
}
