<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0x0000000f" complete_cpuset="0x0000000f" nodeset="0x00000003" complete_nodeset="0x00000003" allowed_cpuset="0x0000000f" allowed_nodeset="0x00000003" gp_index="1">
    <info name="DMIProductName" value="Two sockets (simulated)"/>
    <object type="Package" os_index="0" cpuset="0x00000005" complete_cpuset="0x00000005" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="2">
      <object type="NUMANode" os_index="0" cpuset="0x00000005" complete_cpuset="0x00000005" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="3" local_memory="68719476736"/>
      <object type="Core" os_index="0" cpuset="0x00000001" complete_cpuset="0x00000001" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="4">
        <object type="PU" os_index="0" cpuset="0x00000001" complete_cpuset="0x00000001" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="5"/>
      </object>
      <object type="Core" os_index="1" cpuset="0x00000004" complete_cpuset="0x00000004" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="6">
        <object type="PU" os_index="2" cpuset="0x00000004" complete_cpuset="0x00000004" nodeset="0x00000001" complete_nodeset="0x00000001" gp_index="7"/>
      </object>
      <object type="Bridge" gp_index="8" bridge_type="0-1" depth="0" bridge_pci="0000:[00-09]">
        <object type="Bridge" gp_index="9" bridge_type="1-1" depth="1" bridge_pci="0000:[01-08]" pci_busid="0000:00:01.0" pci_type="0604 [8086:347a] [0000:0000] 00" pci_link_speed="31.507692">
          <object type="Bridge" gp_index="10" bridge_type="1-1" depth="2" bridge_pci="0000:[02-08]" pci_busid="0000:01:00.0" pci_type="0604 [1000:c010] [0000:0000] 00" pci_link_speed="31.507692">
            <object type="Bridge" gp_index="11" bridge_type="1-1" depth="3" bridge_pci="0000:[03-06]" pci_busid="0000:02:00.0" pci_type="0604 [1000:c010] [0000:0000] 00" pci_link_speed="31.507692">
              <object type="Bridge" gp_index="12" bridge_type="1-1" depth="4" bridge_pci="0000:[04-06]" pci_busid="0000:03:00.0" pci_type="0604 [1000:c010] [0000:0000] 00" pci_link_speed="31.507692">
                <object type="Bridge" gp_index="13" bridge_type="1-1" depth="5" bridge_pci="0000:[05-05]" pci_busid="0000:04:00.0" pci_type="0604 [1000:c010] [0000:0000] 00" pci_link_speed="31.507692">
                  <object type="PCIDev" gp_index="14" pci_busid="0000:05:00.0" pci_type="0300 [10de:2684] [0000:0000] a1" pci_link_speed="31.507692">
                    <info name="PCIDevice" value="AD102 [GeForce RTX 4090]"/>
                  </object>
                  <object type="PCIDev" gp_index="15" pci_busid="0000:05:00.1" pci_type="0403 [10de:22ba] [0000:0000] a1" pci_link_speed="31.507692">
                    <info name="PCIDevice" value="AD102 High Definition Audio Controller"/>
                  </object>
                </object>
                <object type="Bridge" gp_index="16" bridge_type="1-1" depth="5" bridge_pci="0000:[06-06]" pci_busid="0000:04:01.0" pci_type="0604 [1000:c010] [0000:0000] 00" pci_link_speed="31.507692">
                  <object type="PCIDev" gp_index="17" pci_busid="0000:06:00.0" pci_type="0300 [10de:2684] [0000:0000] a1" pci_link_speed="31.507692">
                    <info name="PCIDevice" value="AD102 [GeForce RTX 4090]"/>
                  </object>
                </object>
              </object>
            </object>
            <object type="Bridge" gp_index="18" bridge_type="1-1" depth="3" bridge_pci="0000:[08-08]" pci_busid="0000:02:01.0" pci_type="0604 [1000:c010] [0000:0000] 00" pci_link_speed="31.507692">
              <object type="PCIDev" gp_index="19" pci_busid="0000:08:00.0" pci_type="0300 [10de:2684] [0000:0000] a1" pci_link_speed="31.507692">
                <info name="PCIDevice" value="AD102 [GeForce RTX 4090]"/>
              </object>
            </object>
          </object>
        </object>
        <object type="Bridge" gp_index="20" bridge_type="1-1" depth="1" bridge_pci="0000:[09-09]" pci_busid="0000:00:1c.0" pci_type="0604 [8086:347a] [0000:0000] 00" pci_link_speed="0.250000">
          <object type="PCIDev" gp_index="21" pci_busid="0000:09:00.0" pci_type="0300 [1a03:2000] [0000:0000] a1" pci_link_speed="0.250000">
            <info name="PCIDevice" value="ASPEED Graphics Family"/>
          </object>
        </object>
      </object>
      <object type="Bridge" gp_index="22" bridge_type="0-1" depth="0" bridge_pci="0000:[40-41]">
        <object type="Bridge" gp_index="23" bridge_type="1-1" depth="1" bridge_pci="0000:[41-41]" pci_busid="0000:40:01.0" pci_type="0604 [8086:347a] [0000:0000] 00" pci_link_speed="31.507692">
          <object type="PCIDev" gp_index="24" pci_busid="0000:41:00.0" pci_type="0300 [10de:2684] [0000:0000] a1" pci_link_speed="31.507692">
            <info name="PCIDevice" value="AD102 [GeForce RTX 4090]"/>
          </object>
        </object>
      </object>
    </object>
    <object type="Package" os_index="1" cpuset="0x0000000a" complete_cpuset="0x0000000a" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="25">
      <object type="NUMANode" os_index="1" cpuset="0x0000000a" complete_cpuset="0x0000000a" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="26" local_memory="68719476736"/>
      <object type="Core" os_index="0" cpuset="0x00000002" complete_cpuset="0x00000002" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="27">
        <object type="PU" os_index="1" cpuset="0x00000002" complete_cpuset="0x00000002" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="28"/>
      </object>
      <object type="Core" os_index="1" cpuset="0x00000008" complete_cpuset="0x00000008" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="29">
        <object type="PU" os_index="3" cpuset="0x00000008" complete_cpuset="0x00000008" nodeset="0x00000002" complete_nodeset="0x00000002" gp_index="30"/>
      </object>
      <object type="Bridge" gp_index="31" bridge_type="0-1" depth="0" bridge_pci="0000:[80-82]">
        <object type="Bridge" gp_index="32" bridge_type="1-1" depth="1" bridge_pci="0000:[81-81]" pci_busid="0000:80:01.0" pci_type="0604 [8086:347a] [0000:0000] 00" pci_link_speed="31.507692">
          <object type="PCIDev" gp_index="33" pci_busid="0000:81:00.0" pci_type="0300 [10de:2684] [0000:0000] a1" pci_link_speed="31.507692">
            <info name="PCIDevice" value="AD102 [GeForce RTX 4090]"/>
          </object>
        </object>
        <object type="Bridge" gp_index="34" bridge_type="1-1" depth="1" bridge_pci="0000:[82-82]" pci_busid="0000:80:02.0" pci_type="0604 [8086:347a] [0000:0000] 00" pci_link_speed="7.876923">
          <object type="PCIDev" gp_index="35" pci_busid="0000:82:00.0" pci_type="0300 [10de:2684] [0000:0000] a1" pci_link_speed="7.876923">
            <info name="PCIDevice" value="AD102 [GeForce RTX 4090]"/>
          </object>
        </object>
      </object>
    </object>
  </object>
</topology>
